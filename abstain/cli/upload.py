"""send a run or a sweep that was recorded offline to W&B"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.cli.flags import refuse_others
from abstain.messages import counted


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    parser.add_argument("folder", type=Path, metavar="RUN|SWEEP", help="unfinished runs wait")


def run(arguments: Namespace, rest: list[str]) -> None:
    refuse_others("upload", rest)

    from abstain.reports.entries import read_entries
    from abstain.reports.overview import log_overview
    from abstain.sweeps.folder import SweepFolder
    from abstain.tracking.session import require_login
    from abstain.tracking.upload import upload
    from abstain.training.process import prepare_process

    prepare_process()
    entries = read_entries(arguments.folder)
    folders = [entry.run.folder for entry in entries if entry.status != "pending"]
    require_login()
    if (sweep := SweepFolder(arguments.folder)).started:
        log_overview(sweep)
        folders.append(sweep.path)
    print(f"Sent {counted(upload(folders), 'recording')} to W&B.")
