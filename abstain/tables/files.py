"""Reading a table file in chunks of rows, so that memory use stays bounded."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import dropwhile, islice, tee
from pathlib import Path
from typing import Any

import pandas as pd

from abstain.runtime.errors import InputError, first_sentence, warn
from abstain.runtime.messages import pluralize
from abstain.runtime.text import escaped
from abstain.tables.delimited import Delimited, Hints
from abstain.tables.header import HEADER_SEARCH_ROWS, column_names, header_index
from abstain.tables.json_lines import is_json, json_chunks
from abstain.tables.marks import TICKET
from abstain.tables.names import normalize_name
from abstain.tables.nested import flatten
from abstain.tables.text_file import TextFile
from abstain.tables.workbook import sheet_rows

_CHUNK_CELLS = 500_000

Rows = Iterator[tuple[int, list[Any]]]


class FrameTable:
    """A DataFrame that can be used like a `TableFile`. Messages refer to it as `name`."""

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
        frame = flatten(self.frame, self.name).cells
        row_hashes = pd.util.hash_pandas_object(frame, index=False).to_numpy()
        return hashlib.sha256(
            repr(frame.columns.tolist()).encode() + row_hashes.tobytes()
        ).hexdigest()


class TableFile:
    """A CSV, JSON Lines, Parquet or xlsx file. A chunk's index holds the line or row numbers.

    A cell may hold a list or a dict, which `abstain.tables.nested` turns into columns.

    Args:
        expected: column names that identify the header, in case other lines come before it.
        keep_empty: whether to keep rows below the header whose cells are all empty. Blank lines are
            still skipped, except between the rows of a sheet or of a one-column file.
    """

    def __init__(
        self, path: Path, expected: Sequence[str], hints: Hints, keep_empty: bool = False
    ) -> None:
        self.path = path
        self.expected = expected
        self.hints = hints
        self.keep_empty = keep_empty
        self.name = str(path)
        self.semicolons = False
        if not path.is_file():
            state = "is not a regular file" if path.exists() else "does not exist"
            raise InputError(f"{path} {state}. Give a CSV, TSV, JSON Lines, Parquet or xlsx file.")

    def chunks(self) -> Iterator[pd.DataFrame]:
        """Yield the table in chunks: at least one, which may have no rows."""
        try:
            with self.path.open("rb") as file:
                signature = file.read(4)
            unused_hints = {b"PAR1": "encoding sheet", b"PK\x03\x04": "encoding"}.get(
                signature, "sheet"
            )
            self.hints.warn_if_given(unused_hints, f"on a file of the kind of {self.path}")
            if signature == b"PAR1":
                yield from self._parquet()
            elif signature == b"PK\x03\x04":
                yield from self._chunks_from_rows(
                    sheet_rows(self.path, self.expected, self.hints), text=False
                )
            else:
                yield from self._text()
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror or error}.") from None

    def _text(self) -> Iterator[pd.DataFrame]:
        file = TextFile(self.path, self.hints.encoding, self.hints.prefix)
        if is_json(file):
            return json_chunks(file, self.keep_empty)
        source = Delimited(file, self.expected)
        self.semicolons = source.delimiter == ";"
        return self._chunks_from_rows(source.rows(), text=True)

    def _parquet(self) -> Iterator[pd.DataFrame]:
        from pyarrow import ArrowException, parquet

        try:
            with parquet.ParquetFile(self.path, pre_buffer=False) as file:
                names = column_names(file.schema_arrow.names, str(self.path))
                rows_read = 0
                for batch in file.iter_batches(max(1, _CHUNK_CELLS // _values_per_row(file))):
                    frame = batch.to_pandas(ignore_metadata=True, integer_object_nulls=True)
                    frame.index += 1 + rows_read
                    rows_read += len(frame)
                    yield frame.set_axis(names, axis=1)
                if not rows_read:
                    yield pd.DataFrame(columns=names)
        except ArrowException as error:
            raise InputError(
                f"{self.path} is not a readable Parquet file ({first_sentence(error)}). Save it "
                "again."
            ) from None

    def _chunks_from_rows(self, rows: Rows, text: bool) -> Iterator[pd.DataFrame]:
        """Find the header, and yield the rows below it in chunks. `text` is true for a CSV file."""
        rows, ahead = tee(rows)
        top_rows = list(islice(filter(_is_filled, ahead), HEADER_SEARCH_ROWS))
        if not top_rows:
            raise InputError(f"{self.path} is empty. It needs a header, and a row for each record.")
        del ahead  # otherwise `tee` would keep every row in memory
        rows_above = header_index([row for _, row in top_rows], self.expected)
        line, header = top_rows[rows_above]
        if rows_above:
            warn(f"the header of {self.path} is in line {line}. What stands above it is skipped.")
        if TICKET in (normalize_name(str(cell)) for cell in header):
            header = _unescaped(header)
            rows = ((number, _unescaped(row)) for number, row in rows)
        names = column_names(header, str(self.path))
        rows = dropwhile(lambda numbered: numbered[0] <= line, rows)
        rows = _with_empty(rows, len(names), text) if self.keep_empty else filter(_is_filled, rows)
        body = self._padded_rows(rows, header, text)
        rows_per_chunk = max(1, _CHUNK_CELLS // len(names))
        while True:
            chunk = dict(islice(body, rows_per_chunk))
            frame = pd.DataFrame(list(chunk.values()), list(chunk), names, dtype=object)
            yield frame.astype("string") if text else frame.mask(frame == "").infer_objects()
            if len(chunk) < rows_per_chunk:
                return

    def _padded_rows(self, rows: Rows, header: list[Any], text: bool) -> Rows:
        """Pad rows to the header's width. Skip repeated headers, which concatenated files have."""
        width = len(header)
        problem_counts = Counter[str]()
        first_lines = dict[str, int]()
        for line, row in rows:
            if any(str(cell).strip() for cell in row[width:]):
                raise InputError(
                    f"line {line:,} of {self.path} has {len(row)} cells, and its header {width}. "
                    "Name every column, and put cells that hold the delimiter in quotation marks."
                )
            if row == header or (text and len(row) < width):
                problem = "the header again, skipped" if row == header else "too few cells, as gaps"
                problem_counts[problem] += 1
                first_lines.setdefault(problem, line)
            if row != header:
                yield line, row if len(row) == width else (row + [""] * width)[:width]
        for problem, count in problem_counts.items():
            warn(
                f"{self.path} has {pluralize(count, 'row')} with {problem}; see line "
                f"{first_lines[problem]:,}."
            )


def _values_per_row(parquet_file: Any) -> int:
    """Return the mean number of values in a Parquet file's first rows, counting those in lists."""
    if not parquet_file.metadata.num_rows:
        return 1
    group = parquet_file.metadata.row_group(0)
    values = sum(group.column(number).num_values for number in range(group.num_columns))
    return max(1, group.num_columns, values // max(1, group.num_rows))


def _unescaped(row: list[Any]) -> list[Any]:
    """Remove the ' that a queue has before each text that a spreadsheet would run as a formula."""
    return [
        cell[1:]
        if isinstance(cell, str) and cell[:1] == "'" and escaped(cell[1:]) == cell
        else cell
        for cell in row
    ]


def _is_filled(numbered: tuple[int, list[Any]]) -> bool:
    return any(str(cell).strip() for cell in numbered[1])


def _with_empty(rows: Rows, width: int, text: bool) -> Rows:
    """Yield the rows including empty ones, as described for `keep_empty` in `TableFile`."""
    blank_lines: list[int] = []
    for line, row in rows:
        if _is_filled((line, row)):
            yield from ((blank_line, [""] * width) for blank_line in blank_lines)
            blank_lines = []
            yield line, row
        elif text and len(row) > 1:
            yield line, [""] * width
        elif width == 1 or not text:
            blank_lines.append(line)
