"""Reading the rows of a CSV or TSV file, and the user's hints about a file's format."""

import codecs
import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from abstain.runtime.errors import InputError, require, warn
from abstain.tables.header import HEADER_SEARCH_ROWS, header_index
from abstain.tables.text_file import LONGEST_LINE, TextFile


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
_DELIMITERS = "\t;|,"  # the earlier wins a tie, as commas also occur inside numbers
_NO_DELIMITER = "\x1f"  # a control character, so that each line of text is one cell
_CELL = re.compile(f' *"[^"]*"|[^{_DELIMITERS}]+')
_SNIFFED_CHARACTERS = 8192


class Delimited:
    """A CSV or TSV file. `expected` has column names that identify its header."""

    def __init__(self, file: TextFile, expected: Sequence[str]) -> None:
        self.file = file
        declared = re.match(r"sep=(.)\s", file.start)
        if declared:
            self.delimiter = declared[1]
        else:
            self.delimiter = _delimiter(_from_header(file.start, expected))

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield each row with the number of its line."""
        csv.field_size_limit(LONGEST_LINE)
        line = 1
        reader = csv.reader(
            self._lines(), delimiter=self.delimiter, skipinitialspace=True, strict=True
        )
        try:
            for row in reader:
                yield line, row
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(
                f"{self.file.path} has a stray quotation mark in line {line:,} or soon after, or a "
                f"cell of over {LONGEST_LINE:,} characters ({error}). Close the mark, or double it "
                "inside a quoted cell."
            ) from None

    def _lines(self) -> Iterator[str]:
        """Yield lines without spaces after a closing quotation mark, which `csv` would refuse."""
        mark = re.escape(self.delimiter)
        closing = f'(?<=[^"{mark} ]")|(?<=[ {mark}]"")|(?<=^"")'
        spaces = re.compile(f"(?:{closing}) +(?=[\r\n{mark}]|$)")
        for line in self.file.lines():
            yield spaces.sub("", line) if '" ' in line else line


def _from_header(text: str, expected: Sequence[str]) -> list[str]:
    """Return the lines from the header on. The search for it splits at every possible delimiter."""
    lines = [line for line in io.StringIO(text, newline="") if line.strip(_DELIMITERS + ' "\r\n')]
    rows = [_CELL.findall(line) for line in lines[:HEADER_SEARCH_ROWS]]
    rows = [[cell.strip(' "') for cell in row] for row in rows]
    return lines[header_index(rows, expected) :] if rows else [""]


def _delimiter(lines: list[str]) -> str:
    """Return the delimiter of lines that start with the header. Only one in the header counts."""
    header_marks = _CELL.sub("", lines[0])
    candidates = [mark for mark in _DELIMITERS if mark in header_marks]
    # The sniffer would take apostrophes for quotation marks.
    sample = "".join(lines)[:_SNIFFED_CHARACTERS].replace("'", "")
    sniffer = csv.Sniffer()
    sniffer.preferred = candidates
    try:
        return sniffer.sniff(sample, "".join(candidates)).delimiter
    except csv.Error:  # there is one column, or the rows differ in length
        return max(candidates, key=header_marks.count, default=_NO_DELIMITER)
