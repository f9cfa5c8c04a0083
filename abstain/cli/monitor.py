"""check a batch of new rows for drift, and with labels for a broken promise"""

import json
import os
import sys
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path

from abstain.cli.flags import add_case_id, add_hints, add_labels, add_run, hints_of, refuse_others
from abstain.runtime.errors import InputError, RunError, warn
from abstain.runtime.messages import info, printable
from abstain.runtime.process import prepare_process


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    parser.epilog = "It exits with 1 on an alarm, 2 on bad input or a full disk, and otherwise 0."
    add_run(parser, certified=False)
    parser.add_argument("input", type=Path, metavar="INPUT", help="a table, or a folder of images")
    parser.add_argument(
        "--certified",
        action=BooleanOptionalAction,
        help="watch the latest certificate's rule; by default, the rule that decided",
    )
    parser.add_argument("--by", metavar="COLUMN", help="show the figures of each of its segments")
    add_labels(parser)
    add_case_id(parser)
    parser.add_argument("--json", action="store_true", help="print JSON in the place of the table")
    parser.add_argument("--output", type=Path, metavar="FILE", help="the page; by default in RUN")
    parser.add_argument(
        "--state", type=Path, metavar="FILE", help="the labels' evidence; by default in RUN"
    )
    add_hints(parser)


def run(arguments: Namespace, rest: list[str]) -> None:
    refuse_others("monitor", rest)

    from abstain.api.monitor import monitor_batch

    prepare_process()
    findings = monitor_batch(
        arguments.run,
        arguments.input,
        arguments.certified,
        arguments.labels,
        arguments.id,
        arguments.by,
        arguments.state,
        arguments.output,
        arguments.trust,
        hints_of(arguments),
    )
    result = json.dumps(findings.to_dict(), indent=2) if arguments.json else findings.text()
    try:
        print(result, flush=True)
    except BrokenPipeError:
        raise
    except OSError as error:  # other commands exit with 1 on a full disk, but here that is an alarm
        _discard_output()
        problem = f"cannot write the result: {error.strerror}."
        if not findings.alarms:
            raise InputError(f"{problem} There is no alarm.") from None
        warn(problem)
    info(f"Rule: {findings.rule}")
    if findings.page:
        info(f"The page is {findings.page}")
    if findings.alarms:
        raise RunError(printable(f"alarm on {'; '.join(findings.alarms)}")[:500] + ".")


def _discard_output() -> None:
    """Drop what stdout still holds. Python would try it again on exit, and change the status."""
    with Path(os.devnull).open("wb") as null:
        os.dup2(null.fileno(), sys.stdout.fileno())
