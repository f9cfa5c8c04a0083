"""The entry point, which picks the command."""

import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import NoReturn

from abstain import __version__
from abstain.cli import (
    certify,
    check,
    dashboard,
    ensemble,
    export,
    fit,
    monitor,
    predict,
    report,
    sweep,
    test,
    update,
    upload,
)
from abstain.runtime.errors import InputError, as_command, unknown_name
from abstain.runtime.process import exit_status, expect_imports

COMMANDS = {
    "fit": fit,
    "predict": predict,
    "test": test,
    "certify": certify,
    "export": export,
    "monitor": monitor,
    "update": update,
    "check": check,
    "sweep": sweep,
    "ensemble": ensemble,
    "report": report,
    "dashboard": dashboard,
    "upload": upload,
}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    return exit_status(lambda: _dispatch(list(sys.argv[1:] if argv is None else argv)))


def _dispatch(argv: list[str]) -> None:
    parser = _Parser(
        prog="abstain",
        description='Train classifiers that may say "I don\'t know".',
        epilog="Start with `abstain fit`. `abstain COMMAND --help` describes a command's flags.",
    )
    parser.add_argument("--version", action="version", version=f"abstain {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, title="commands")
    for name, command in COMMANDS.items():
        command.describe(commands.add_parser(name, help=command.__doc__, allow_abbrev=False))
    if argv and not argv[0].startswith("-") and argv[0] not in COMMANDS:
        raise unknown_name("command", argv[0], COMMANDS)
    arguments, rest = parser.parse_known_args(argv)
    expect_imports()
    with as_command():
        COMMANDS[arguments.command].run(arguments, rest)
