"""Reading the lines of a text file, in the encoding that is given or detected."""

from collections.abc import Iterator
from pathlib import Path

from charset_normalizer import from_bytes

from abstain.runtime.errors import InputError, warn

LONGEST_LINE = 2**24
_SAMPLE = 2**20
_UNICODE = ["utf_8", "utf_16", "utf_32"]


class TextFile:
    """A text file. `start` holds its first characters, which show its format.

    Args:
        encoding: if None, the file is read as Unicode if it is that, and else as Windows-1252.
        prefix: what starts the flag for the encoding, in messages.
    """

    def __init__(self, path: Path, encoding: str | None, prefix: str) -> None:
        self.path = path
        self._advice = f"name its encoding with {prefix}encoding"
        known_encoding = encoding or _unicode_encoding(path)
        self.encoding = known_encoding or "cp1252"
        with path.open(encoding=self.encoding, errors="replace", newline="") as file:
            self.start = file.read(_SAMPLE).removeprefix("\ufeff")
        if "\0" in self.start:
            raise InputError(
                f"{path} is not a text file. Save it as CSV, JSON Lines, Parquet or xlsx, or "
                f"{self._advice}."
            )
        if not known_encoding:
            warn(
                f"{path} is not UTF-8, so it is read as Windows-1252. If its letters come out "
                f"wrong, {self._advice}."
            )

    def lines(self) -> Iterator[str]:
        """Yield each line with its line end, and without any byte-order mark."""
        try:
            with self.path.open(encoding=self.encoding, newline="") as file:
                lines = iter(lambda: file.readline(LONGEST_LINE), "")
                for number, line in enumerate(lines, start=1):
                    if len(line) == LONGEST_LINE:
                        raise InputError(
                            f"line {number:,} of {self.path} is over the limit of "
                            f"{LONGEST_LINE:,} characters. Shorten its longest cell."
                        )
                    yield line.removeprefix("\ufeff")
        except UnicodeError:
            raise InputError(
                f"{self.path} is not {self.encoding} text. Save it as UTF-8, or {self._advice}."
            ) from None


def _unicode_encoding(path: Path) -> str | None:
    """Return the Unicode encoding of the first lines that are not ASCII, or None if none fits."""
    with path.open("rb") as file:
        blocks = iter(lambda: b"".join(file.readlines(_SAMPLE)), b"")
        sample = next((block for block in blocks if not block.isascii()), b"")
    # In UTF-16 and UTF-32, a line of bytes can end in the middle of a character, so pad it.
    sample += bytes(-len(sample) % 4)
    # The threshold is high because a table is no prose, and may have any share of odd characters.
    match = from_bytes(sample, cp_isolation=_UNICODE, threshold=100).best()
    return None if match is None else match.encoding
