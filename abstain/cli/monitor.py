"""check a batch of new rows for drift, and with labels for a broken promise"""

import json
from argparse import ArgumentParser, BooleanOptionalAction, Namespace
from pathlib import Path

from abstain.cli.flags import add_hints, add_run, hints_of, refuse_others
from abstain.runtime.errors import RunError
from abstain.runtime.messages import info, printable
from abstain.runtime.process import prepare_process


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    parser.epilog = "It exits with 0 if all is well, 1 on an alarm, and 2 if it cannot judge."
    add_run(parser, certified=False)
    parser.add_argument("input", type=Path, metavar="INPUT", help="a table, or a folder of images")
    parser.add_argument(
        "--certified",
        action=BooleanOptionalAction,
        help="watch the latest certificate's rule; by default, if there is one",
    )
    parser.add_argument("--json", action="store_true", help="print JSON in the place of the table")
    parser.add_argument("--output", type=Path, metavar="FILE", help="the page; by default in RUN")
    parser.add_argument(
        "--state", type=Path, metavar="FILE", help="the labels' evidence; by default in RUN"
    )
    add_hints(parser)


def run(arguments: Namespace, rest: list[str]) -> None:
    refuse_others("monitor", rest)

    from abstain.feedback.monitor import Monitor, monitor_run
    from abstain.runs.run import Run

    prepare_process()
    monitor = Monitor(Run(arguments.run), arguments.certified, arguments.trust)
    files = arguments.state, arguments.output
    found, page = monitor_run(monitor, arguments.input, hints_of(arguments), *files)
    print(json.dumps(found.to_dict(), indent=2) if arguments.json else found.text(), flush=True)
    info(f"Rule: {found.rule}" + f"\nThe page is {page}" * bool(page))
    if found.alarms:
        raise RunError(printable(f"alarm on {'; '.join(found.alarms)}")[:500] + ".")
