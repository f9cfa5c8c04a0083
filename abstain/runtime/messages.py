"""Talking to the user on stderr, around any progress bar."""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

WARNING, ERROR = "abstain: warning: ", "abstain: error: "
_SILENT = ContextVar("silent", default=False)


def info(message: str) -> None:
    if not _SILENT.get():
        tqdm.write(message, file=sys.stderr)


@contextmanager
def silence() -> Iterator[None]:
    before = _SILENT.set(True)
    try:
        yield
    finally:
        _SILENT.reset(before)


def in_notebook() -> bool:
    return "ipykernel" in sys.modules


def shows_bars() -> bool:
    """Return whether a person watches stderr, so that a progress bar has its place there."""
    return not _SILENT.get() and (sys.stderr.isatty() or in_notebook())


def format_duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"


def round_up(estimate: float) -> int:
    """Round an estimated count up to two significant digits.

    >>> round_up(1234.5)
    1300
    """
    step = 10 ** max(0, len(str(math.ceil(estimate))) - 2)
    return int(math.ceil(estimate / step) * step)


def pluralize(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def printable(text: str) -> str:
    """Replace line breaks, and all that would steer a terminal, with spaces."""
    return "".join(letter if letter.isprintable() else " " for letter in text)
