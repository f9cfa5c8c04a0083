"""make deep ensembles from the seeds of a finished sweep, with no training"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.cli.flags import add_trust, refuse_others
from abstain.runtime.messages import info
from abstain.runtime.process import prepare_process


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    parser.add_argument(
        "folders",
        type=Path,
        nargs="+",
        metavar="SWEEP|RUN",
        help="a finished sweep, or several runs that differ only in their seed",
    )
    parser.add_argument(
        "--run_dir",
        type=Path,
        metavar="DIR",
        help="the folder for the ensemble's run; by default a folder in the sweep's ensembles/",
    )
    add_trust(parser)


def run(arguments: Namespace, rest: list[str]) -> None:
    refuse_others("ensemble", rest)

    from abstain.api.evaluation import ensemble
    from abstain.reports.run import closing_table

    prepare_process()
    for mean_run in ensemble(arguments.folders, arguments.run_dir, trust=arguments.trust):
        print(closing_table(mean_run.result), end="\n\n", flush=True)
        info(f"Run folder: {mean_run.given_folder}")
