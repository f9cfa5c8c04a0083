"""create a Weights & Biases dashboard for each data set of a sweep, and print its address"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.cli.flags import refuse_others


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    parser.add_argument("sweep", type=Path, metavar="SWEEP", help="the sweep's folder")
    parser.add_argument(
        "--dry_run", action="store_true", help="list the panels without contacting W&B"
    )


def run(arguments: Namespace, rest: list[str]) -> None:
    refuse_others("dashboard", rest)

    from abstain.api.tracking import dashboard_workspaces, save_dashboard

    if not arguments.dry_run:
        for address in save_dashboard(arguments.sweep):
            print(address)
        return
    for workspace in dashboard_workspaces(arguments.sweep):
        print(f"{workspace.name}, in the project {workspace.project}")
        for section in workspace.sections:
            titles = (f"    {getattr(panel, 'title', '')}" for panel in section.panels)
            print(f"  {section.name}", *titles, sep="\n")
