"""Picks the command, and turns each expected failure into one message and an exit status."""

import errno
import signal
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from typing import NoReturn

from abstain import __version__
from abstain.cli import fit, test
from abstain.errors import DivergedError, InputError, RunError, StoppedError, unknown
from abstain.training.ranks import is_main_rank

COMMANDS = {"fit": fit, "test": test}


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def main(argv: Sequence[str] | None = None) -> int:
    try:
        _dispatch(list(sys.argv[1:] if argv is None else argv))
    except InputError as error:
        return _fail(f"error: {error}", 2)
    except DivergedError as error:
        return _fail_together(f"error: {error}", 1)
    except StoppedError as stop:
        return _fail_together(str(stop), 128 + stop.signal)
    except RunError as error:
        return _fail(f"error: {error}", 1)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        return _fail("error: the disk is full. Free some space, and run the command again.", 1)
    except KeyboardInterrupt:
        return _fail_together(str(StoppedError(signal.SIGINT)), 128 + signal.SIGINT)
    return 0


def _dispatch(argv: list[str]) -> None:
    parser = _Parser(prog="abstain", description='Train classifiers that may say "I don\'t know".')
    parser.add_argument("--version", action="version", version=f"abstain {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, title="commands")
    for name, command in COMMANDS.items():
        command.describe(commands.add_parser(name, help=command.__doc__, allow_abbrev=False))
    if argv and not argv[0].startswith("-") and argv[0] not in COMMANDS:
        raise unknown("command", argv[0], COMMANDS)
    arguments, rest = parser.parse_known_args(argv)
    COMMANDS[arguments.command].run(arguments, rest)


def _fail(message: str, status: int) -> int:
    print(f"abstain: {message}", file=sys.stderr)
    return status


def _fail_together(message: str, status: int) -> int:
    """All ranks meet this failure. Were another to report it, Lightning would kill rank 0."""
    return _fail(message, status) if is_main_rank() else 0
