"""check new rows for drift and, if they have labels, for a broken promise"""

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
    parser.epilog = (
        "RUN may also be an exported ONNX file. For model.onnx, the page and the state then go "
        "into the folder model.monitor beside it. The command exits with 1 on an alarm, with 2 on "
        "bad input or a full disk, and otherwise with 0."
    )
    add_run(parser, certified=False)
    parser.add_argument(
        "input",
        type=Path,
        metavar="INPUT",
        help="the new rows, with or without labels: a table, a queue, or a folder of images",
    )
    parser.add_argument(
        "--certified",
        action=BooleanOptionalAction,
        help="watch the latest certificate's rule, or with --no-certified the run's own; by "
        "default the rule that INPUT's columns `rule` or `abstain` point to, or else the latest",
    )
    parser.add_argument(
        "--by", metavar="COLUMN", help="also show the figures for each value of this column"
    )
    add_labels(parser)
    add_case_id(parser)
    parser.add_argument("--json", action="store_true", help="print JSON instead of the table")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help="where to write the HTML page with all checks; by default RUN/monitor/report.html",
    )
    parser.add_argument(
        "--state",
        type=Path,
        metavar="FILE",
        help="the file that collects the labels of all batches so far; by default one in "
        "RUN/monitor/",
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
