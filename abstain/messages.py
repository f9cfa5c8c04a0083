"""Talking to the user on stderr, around any progress bar."""

import sys

from tqdm import tqdm

WARNING, ERROR = "abstain: warning: ", "abstain: error: "


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def in_words(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 2):.0f} seconds"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
