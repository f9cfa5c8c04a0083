"""Parsing config flags and grid axes, and the options that several commands share."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.runtime.errors import InputError


def parse_flags(words: list[str], others: list[str] | None = None) -> dict[str, str]:
    """Parse `--a.b value` and `--a.b=value`.

    If a flag is repeated, its last value applies, except that the lists of `--data.drop` are
    joined. A word that belongs to no flag is appended to `others`, or is an error if that is None.
    """
    flags: dict[str, str] = {}
    remaining = iter(words)
    for word in remaining:
        if not word.startswith("--"):
            if others is None:
                raise InputError(f"expected a flag such as --cost 0.1, got {word!r}.")
            others.append(word)
            continue
        key, equals, value = word[2:].partition("=")
        if not equals:
            value = next(remaining, "--")
            if value.startswith("--"):
                raise InputError(f"--{key} needs a value.")
        if key == "data.drop" and key in flags:
            value = f"{flags[key]},{value}"
        flags[key] = value
    return flags


def add_switch(parser: ArgumentParser, flag: str, meaning: str) -> None:
    """Add a true/false flag that is on by default."""
    meaning += " (default: true)"
    parser.add_argument(
        flag, choices=["true", "false"], default="true", type=str.lower, help=meaning
    )


def refuse_others(command: str, words: list[str]) -> None:
    if words:
        raise InputError(f"unexpected {' '.join(words)!r}. See `abstain {command} --help`.")


_HINTS = {
    "encoding": "the text encoding, such as cp1250, if it is neither Unicode nor Windows-1252",
    "sheet": "the sheet of an xlsx file (default: the one that has the needed columns)",
    "decimal": "the decimal mark, '.' or ',', if numbers such as 1,234 are ambiguous",
    "date_order": "dmy, mdy or ymd, if dates such as 01/02/03 are ambiguous",
}


def add_run(parser: ArgumentParser, certified: bool = True) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a folder that `abstain fit` made")
    add_trust(parser)
    if certified:
        parser.add_argument(
            "--certified",
            action="store_true",
            help="use the thresholds of the run's latest certificate",
        )


def add_trust(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="MODULE",
        help="allow the run to import this Python module and execute its code. May be repeated.",
    )


def add_costs(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("to decide with other costs (needs a run with probabilities)")
    group.add_argument(
        "--cost", type=float, metavar="C", help="the price of a review, where a mistake costs 1"
    )
    group.add_argument(
        "--costs",
        type=Path,
        metavar="FILE",
        help="a YAML file with the prices of reviews and mistakes",
    )


def add_labels(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--labels", choices=["random"], help="declare that the labelled rows were chosen at random"
    )


def add_case_id(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--id",
        metavar="COLUMN",
        help="the column that identifies each case, so that a case in several files counts once",
    )


def add_hints(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("if the format of a table cannot be detected")
    for name, meaning in _HINTS.items():
        group.add_argument(f"--{name}", help=meaning)


def hints_of(arguments: Namespace) -> dict[str, str]:
    """Return the hints that the user has given."""
    return {
        name: getattr(arguments, name) for name in _HINTS if getattr(arguments, name) is not None
    }


def late_input(arguments: Namespace, rest: list[str]) -> None:
    """Take an optional INPUT from `rest`, where argparse leaves it if a flag precedes it."""
    if arguments.input is None and rest and not rest[0].startswith("-"):
        arguments.input = Path(rest.pop(0))
