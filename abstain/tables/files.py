"""A table file as chunks of cells under their header, in bounded memory."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice, tee
from pathlib import Path
from typing import Any

import pandas as pd

from abstain.runtime.errors import InputError, first_sentence, warn
from abstain.runtime.messages import pluralize
from abstain.tables.delimited import Delimited, Hints
from abstain.tables.names import format_names, normalize_name
from abstain.tables.workbook import sheet_rows

MOST_COLUMNS = 20_000
_CHUNK_CELLS, _HEADER_WITHIN = 500_000, 50

Rows = Iterator[tuple[int, list[Any]]]


class FrameTable:
    """A DataFrame in the place of a `TableFile`. `name` is what messages call it."""

    semicolons = False

    def __init__(self, frame: pd.DataFrame, name: str, hints: Hints) -> None:
        hints.warn_if_given("encoding sheet", "on a frame")
        names = column_names(frame.columns.tolist(), name)
        self.frame = frame if names == frame.columns.tolist() else frame.set_axis(names, axis=1)
        self.name = name
        self.hints = hints

    def chunks(self) -> Iterator[pd.DataFrame]:
        yield self.frame

    def checksum(self) -> str:
        rows = pd.util.hash_pandas_object(self.frame, index=False).to_numpy()
        return hashlib.sha256(
            repr(self.frame.columns.tolist()).encode() + rows.tobytes()
        ).hexdigest()


class TableFile:
    """A CSV, Parquet or xlsx file. A chunk's index holds each row's line, or its number.

    Args:
        expected: names by which to tell the header from any lines above it.
        keep_empty: whether a row of empty cells below the header is a row. A blank line never is,
            unless it stands between the rows of a sheet or of a lone column.
    """

    def __init__(
        self, path: Path, expected: Sequence[str], hints: Hints, keep_empty: bool = False
    ) -> None:
        self.path, self.expected, self.hints, self.keep_empty = path, expected, hints, keep_empty
        self.name = str(path)
        self.semicolons = False
        if not path.is_file():
            state = "is not a regular file" if path.exists() else "does not exist"
            raise InputError(f"{path} {state}. Give a CSV, TSV, Parquet or xlsx file.")

    def chunks(self) -> Iterator[pd.DataFrame]:
        """Yield the table in chunks: at least one, which may have no rows."""
        try:
            with self.path.open("rb") as file:
                start = file.read(4)
            unused = {b"PAR1": "encoding sheet", b"PK\x03\x04": "encoding"}.get(start, "sheet")
            self.hints.warn_if_given(unused, f"on a file of the kind of {self.path}")
            if start == b"PAR1":
                yield from self._parquet()
            elif start == b"PK\x03\x04":
                yield from self._framed(
                    sheet_rows(self.path, self.expected, self.hints), text=False
                )
            else:
                source = Delimited(self.path, self.hints)
                self.semicolons = source.delimiter == ";"
                yield from self._framed(source.rows(), text=True)
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror or error}.") from None

    def _parquet(self) -> Iterator[pd.DataFrame]:
        from pyarrow import ArrowException, parquet

        try:
            with parquet.ParquetFile(self.path, pre_buffer=False) as file:
                names, done = column_names(file.schema_arrow.names, str(self.path)), 0
                for batch in file.iter_batches(max(1, _CHUNK_CELLS // max(1, len(names)))):
                    frame = batch.to_pandas(ignore_metadata=True, integer_object_nulls=True)
                    frame.index += 1 + done
                    done += len(frame)
                    yield frame.set_axis(names, axis=1)
                if not done:
                    yield pd.DataFrame(columns=names)
        except ArrowException as error:
            raise InputError(
                f"{self.path} is not a readable Parquet file ({first_sentence(error)}). Save it "
                "again."
            ) from None

    def _framed(self, rows: Rows, text: bool) -> Iterator[pd.DataFrame]:
        rows, ahead = tee(rows)
        if not (first := list(islice(filter(_is_filled, ahead), _HEADER_WITHIN))):
            raise InputError(f"{self.path} is empty. It needs a header, and a row for each record.")
        del ahead  # or it would hold on to all rows
        at = self._header_among([row for _, row in first])
        line, header = first[at]
        if at:
            warn(f"the header of {self.path} is in line {line}. What stands above it is skipped.")
        names = column_names(header, str(self.path))
        rows = dropwhile(lambda each: each[0] <= line, rows)
        rows = _with_empty(rows, len(names), text) if self.keep_empty else filter(_is_filled, rows)
        body = self._even(rows, header, text)
        size = max(1, _CHUNK_CELLS // len(names))
        while True:
            chunk = dict(islice(body, size))
            frame = pd.DataFrame(list(chunk.values()), list(chunk), names, dtype=object)
            yield frame.astype("string") if text else frame.mask(frame == "").infer_objects()
            if len(chunk) < size:
                return

    def _header_among(self, rows: list[list[Any]]) -> int:
        cells = [{normalize_name(str(cell)) for cell in row} - {""} for row in rows]
        expected, widest = set(map(normalize_name, self.expected)), max(map(len, cells))
        scores = [(len(row & expected), 2 * len(row) > widest) for row in cells]
        return scores.index(max(scores))

    def _even(self, rows: Rows, header: list[Any], text: bool) -> Rows:
        """Pad rows to the header's width, and skip its repeats, which joined files have."""
        width, odd, first = len(header), Counter[str](), dict[str, int]()
        for line, row in rows:
            if any(str(cell).strip() for cell in row[width:]):
                raise InputError(
                    f"line {line:,} of {self.path} has {len(row)} cells, and its header {width}. "
                    "Name every column, and put cells that hold the delimiter in quotation marks."
                )
            if row == header or (text and len(row) < width):
                kind = "the header again, skipped" if row == header else "too few cells, as gaps"
                odd[kind] += 1
                first.setdefault(kind, line)
            if row != header:
                yield line, row if len(row) == width else (row + [""] * width)[:width]
        for kind, number in odd.items():
            warn(
                f"{self.path} has {pluralize(number, 'row')} with {kind}; see line {first[kind]:,}."
            )


def _is_filled(numbered: tuple[int, list[Any]]) -> bool:
    return any(str(cell).strip() for cell in numbered[1])


def _with_empty(rows: Rows, width: int, text: bool) -> Rows:
    waiting: list[int] = []
    for line, row in rows:
        if _is_filled((line, row)):
            yield from ((each, [""] * width) for each in waiting)
            waiting = []
            yield line, row
        elif text and len(row) > 1:
            yield line, [""] * width
        elif width == 1 or not text:
            waiting.append(line)


def column_names(header: Sequence[Any], source: str) -> list[str]:
    if len(header) > MOST_COLUMNS:
        raise InputError(
            f"{source} has {len(header):,} columns, and the limit is {MOST_COLUMNS:,}. Drop some."
        )
    names = [str(cell).strip() or f"column {n}" for n, cell in enumerate(header, start=1)]
    if twice := [name for name, times in Counter(names).items() if times > 1]:
        raise InputError(
            f"{source} has several columns named {format_names(twice)}. Give it a header with a "
            "different name for each column."
        )
    return names
