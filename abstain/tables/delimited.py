"""Reading the rows of a CSV or TSV file, detecting its encoding and its delimiter."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from charset_normalizer import from_bytes

from abstain.runtime.errors import InputError, require, warn


@dataclass(frozen=True)
class Hints:
    """The user's options for a file's format. `prefix` starts each option's flag in messages."""

    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    prefix: str = "--"

    def __post_init__(self) -> None:
        marks = (None, ".", ",")
        orders = (None, "dmy", "mdy", "ymd")
        require(self.decimal in marks, f"{self.prefix}decimal", "'.' or ','", self.decimal)
        require(
            self.date_order in orders,
            f"{self.prefix}date_order",
            "dmy, mdy or ymd",
            self.date_order,
        )
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(
                f"{self.prefix}encoding must be one such as cp1250, got {self.encoding}."
            ) from None

    def warn_if_given(self, names: str, where: str) -> None:
        """Warn that a hint has no effect, for each of the space-separated `names` that is set."""
        for name in names.split():
            value = getattr(self, name)
            if value is not None:
                warn(f"{self.prefix.lstrip('-')}{name} {value} has no effect {where}.")


ALL_HINTS = "encoding sheet decimal date_order"
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_DELIMITERS = "\t;|,"  # the earlier wins a tie, as commas also occur inside numbers
_SAMPLE = 2**20
_LONGEST_LINE = 2**24


class Delimited:
    """A CSV or TSV file. Its delimiter is detected, and so is its encoding unless hinted."""

    def __init__(self, path: Path, hints: Hints) -> None:
        self.path = path
        self.hints = hints
        self.encoding = hints.encoding or _encoding(path, hints)
        with path.open(encoding=self.encoding, errors="replace", newline="") as file:
            sample = file.read(_SAMPLE).removeprefix("\ufeff")
        if "\0" in sample:
            raise InputError(
                f"{path} is not a text file. Save it as CSV, Parquet or xlsx, or name its "
                f"encoding with {hints.prefix}encoding."
            )
        declared = re.match(r"sep=(.)\s", sample)
        if declared:
            self.delimiter = declared[1]
        else:
            self.delimiter = max(_DELIMITERS, key=lambda mark: _consistent_rows(sample, mark))

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row with the number of its line."""
        csv.field_size_limit(_LONGEST_LINE)
        line = 1
        with self.path.open(encoding=self.encoding, newline="") as file:
            reader = csv.reader(
                self._lines(file), delimiter=self.delimiter, skipinitialspace=True, strict=True
            )
            try:
                for row in reader:
                    yield line, row
                    line = reader.line_num + 1
            except csv.Error as error:
                raise InputError(
                    f"{self.path} has a stray quotation mark in line {line:,} or soon after, or a "
                    f"cell of over {_LONGEST_LINE:,} characters ({error}). Close the mark, or "
                    "double it inside a quoted cell."
                ) from None
            except UnicodeError:
                raise InputError(
                    f"{self.path} is not {self.encoding} text. Save it as UTF-8, or name its "
                    f"encoding with {self.hints.prefix}encoding."
                ) from None

    def _lines(self, file: io.TextIOBase) -> Iterator[str]:
        """Yield lines without spaces after a closing quotation mark, which `csv` would refuse."""
        mark = re.escape(self.delimiter)
        closing = f'(?<=[^"{mark} ]")|(?<=[ {mark}]"")|(?<=^"")'
        spaces = re.compile(f"(?:{closing}) +(?=[\r\n{mark}]|$)")
        for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), start=1):
            if len(line) == _LONGEST_LINE:
                raise InputError(
                    f"line {number:,} of {self.path} is over the limit of {_LONGEST_LINE:,} "
                    "characters. Shorten its longest cell."
                )
            yield (spaces.sub("", line) if '" ' in line else line).removeprefix("\ufeff")


def _encoding(path: Path, hints: Hints) -> str:
    """Detect the encoding from the first lines that are not ASCII, as a file may be huge."""
    with path.open("rb") as file:
        blocks = iter(lambda: b"".join(file.readlines(_SAMPLE)), b"")
        sample = next((block for block in blocks if not block.isascii()), b"")
    # In UTF-16 and UTF-32, a line of bytes can end in the middle of a character, so pad it.
    sample += bytes(-len(sample) % 4)
    matches = from_bytes(sample, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    # Ignore charset_normalizer's ranking: it mistakes UTF-8 with few accents for Windows-1252.
    possible = {name for match in matches for name in match.could_be_from_charset}
    for name in _ENCODINGS[:-1]:
        if name in possible:
            return name
    if b"\0" not in sample[:4]:
        warn(
            f"{path} is not UTF-8, so it is read as Windows-1252. If its letters come out wrong, "
            f"name its encoding with {hints.prefix}encoding."
        )
    return "cp1252"


def _consistent_rows(sample: str, delimiter: str) -> int:
    """Score a delimiter: the most rows, among the first, that it splits into equally many cells."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        lines = io.StringIO(sample, newline="")
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            widths[len(row)] += len(row) > 1
            if widths.total() == 200:
                break
    return max(widths.values(), default=0)
