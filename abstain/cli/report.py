"""make the tables, figures and page of a run or a sweep"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.cli.flags import refuse_others
from abstain.runtime.messages import info
from abstain.runtime.process import prepare_process


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    parser.add_argument("folder", type=Path, metavar="RUN|SWEEP", help="a sweep may be unfinished")
    parser.add_argument(
        "--select",
        action="append",
        default=[],
        metavar="KEY",
        help="keep only the value of this swept setting that is best on validation data; "
        "may be repeated",
    )
    parser.add_argument("--output", type=Path, metavar="DIR", help="by default report/ inside it")


def run(arguments: Namespace, rest: list[str]) -> None:
    refuse_others("report", rest)

    from abstain.reports.entries import read_entries
    from abstain.reports.report import PAGE, write_report

    prepare_process()
    folder = arguments.folder
    output = arguments.output or folder / "report"
    print(write_report(folder.resolve().name, read_entries(folder), output, arguments.select))
    info(f"The tables and figures are in {output}, and all on one page in {output / PAGE}")
