"""build a sweep's W&B dashboard"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.cli.flags import refuse_others


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    parser.add_argument("sweep", type=Path, metavar="SWEEP", help="a sweep's --sweep_dir")
    parser.add_argument("--dry_run", action="store_true", help="list the panels, and save nothing")


def run(arguments: Namespace, rest: list[str]) -> None:
    refuse_others("dashboard", rest)

    from abstain.runs.sweep_folder import SweepFolder
    from abstain.tracking.dashboard import make_workspaces, save_workspaces

    configs = [trial.config for trial in SweepFolder(arguments.sweep).read().trials.values()]
    if not arguments.dry_run:
        for address in save_workspaces(configs):
            print(address)
        return
    for workspace in make_workspaces(configs):
        print(f"{workspace.name}, in the project {workspace.project}")
        for section in workspace.sections:
            titles = (f"    {getattr(panel, 'title', '')}" for panel in section.panels)
            print(f"  {section.name}", *titles, sep="\n")
