"""send a run or a sweep that was recorded offline to W&B"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.cli.flags import refuse_others
from abstain.runtime.messages import pluralize


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    parser.add_argument("folder", type=Path, metavar="RUN|SWEEP", help="unfinished runs wait")


def run(arguments: Namespace, rest: list[str]) -> None:
    refuse_others("upload", rest)

    from abstain.reports.entries import read_entries
    from abstain.runs.sweep_folder import SweepFolder
    from abstain.runtime.process import prepare_process
    from abstain.sweeps.overview import log_overview
    from abstain.tracking.session import require_login, upload

    prepare_process()
    entries = read_entries(arguments.folder)
    folders = [entry.run.folder for entry in entries if entry.status != "pending"]
    require_login()
    if (sweep := SweepFolder(arguments.folder)).started:
        log_overview(sweep)
        folders.append(sweep.path)
    print(f"Sent {pluralize(upload(folders), 'recording')} to W&B.")
