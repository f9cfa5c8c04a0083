"""The options of the commands that put a finished run to work."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from abstain.data.reading.hints import Hints

_HINTS = {
    "encoding": "such as cp1250, where it is neither Unicode nor Windows-1252",
    "sheet": "of an xlsx file; by default the first that fits",
    "decimal": "'.' or ',', where 1,234 could be either",
    "date_order": "dmy or mdy, where 01/02/2024 could be either",
}


def add_run(parser: ArgumentParser, certified: bool = True) -> None:
    parser.add_argument("run", type=Path, metavar="RUN", help="a folder that `abstain fit` made")
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="MODULE",
        help="let the run import this module, whose code then runs; may be repeated",
    )
    if certified:
        parser.add_argument(
            "--certified", action="store_true", help="decide by the run's latest certificate"
        )


def add_hints(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("for a table that does not show how to read it")
    for name, meaning in _HINTS.items():
        group.add_argument(f"--{name}", help=meaning)


def hints_of(arguments: Namespace) -> "Hints":
    from abstain.data.reading.hints import Hints

    return Hints(**{name: getattr(arguments, name) for name in _HINTS})


def late_input(arguments: Namespace, rest: list[str]) -> None:
    """argparse leaves an optional INPUT over where a flag stands between it and RUN."""
    if arguments.input is None and rest and not rest[0].startswith("-"):
        arguments.input = Path(rest.pop(0))
