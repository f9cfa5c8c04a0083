"""The rows of a CSV or TSV file, in whatever encoding and with whatever delimiter."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from abstain.data.reading.hints import Hints
from abstain.errors import InputError, warn

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_DELIMITERS = "\t;|,"  # in a tie the earlier wins, as commas also stand inside numbers
_SAMPLE, _LONGEST_LINE = 2**20, 2**24


class Delimited:
    def __init__(self, path: Path, hints: Hints) -> None:
        self.path, self.hints = path, hints
        self.encoding = hints.encoding or _encoding(path, hints)
        with path.open(encoding=self.encoding, errors="replace", newline="") as file:
            sample = file.read(_SAMPLE).removeprefix("\ufeff")
        if "\0" in sample:
            raise InputError(
                f"{path} is not a text file. Save it as CSV, Parquet or xlsx, or name its "
                f"encoding with {hints.prefix}encoding."
            )
        declared = re.match(r"sep=(.)\s", sample)
        self.delimiter = (
            declared[1] if declared else max(_DELIMITERS, key=lambda d: _evenness(sample, d))
        )

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each with the number of its line."""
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
                    f"{self.path} has a stray quotation mark in line {line:,} or soon after "
                    f"({error}). Close it, or double it inside a quoted cell."
                ) from None
            except UnicodeError:
                raise InputError(
                    f"{self.path} is not {self.encoding} text. Save it as UTF-8, or name its "
                    f"encoding with {self.hints.prefix}encoding."
                ) from None

    def _lines(self, file: io.TextIOBase) -> Iterator[str]:
        """Without the spaces after a closing quotation mark, which a strict reader refuses."""
        mark = re.escape(self.delimiter)
        closing = f'(?<=[^"{mark} ]")|(?<=[ {mark}]"")|(?<=^"")'
        spaces = re.compile(f"(?:{closing}) +(?=[\r\n{mark}]|$)")
        while line := file.readline(_LONGEST_LINE):
            if len(line) == _LONGEST_LINE:
                raise csv.Error("the line has no end")
            yield (spaces.sub("", line) if '" ' in line else line).removeprefix("\ufeff")


def _encoding(path: Path, hints: Hints) -> str:
    decoder = codecs.getincrementaldecoder("utf-8")()
    with path.open("rb") as file:
        start = file.peek(4)
        for mark, encoding in _MARKS.items():
            if start.startswith(mark):
                return encoding
        with suppress(UnicodeError):
            while block := file.read(_SAMPLE):
                decoder.decode(block)
            decoder.decode(b"", final=True)
            return "utf-8"
    if b"\0" not in start:
        warn(
            f"{path} is not UTF-8, so it is read as Windows-1252. If its letters come out wrong, "
            f"name its encoding with {hints.prefix}encoding."
        )
    return "cp1252"


def _evenness(sample: str, delimiter: str) -> int:
    """How many of the first rows this delimiter cuts into the same number of cells."""
    widths: Counter[int] = Counter()
    with suppress(csv.Error):
        lines = io.StringIO(sample, newline="")
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True):
            widths[len(row)] += len(row) > 1
            if widths.total() == 200:
                break
    return max(widths.values(), default=0)
