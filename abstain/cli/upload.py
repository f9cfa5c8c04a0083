"""send a run or a sweep that was recorded offline to Weights & Biases"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.cli.flags import refuse_others
from abstain.runtime.messages import pluralize
from abstain.runtime.process import prepare_process


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    parser.add_argument(
        "folder",
        type=Path,
        metavar="RUN|SWEEP",
        help="the folder of a run or a sweep. Unfinished runs are left for a later upload.",
    )


def run(arguments: Namespace, rest: list[str]) -> None:
    refuse_others("upload", rest)

    from abstain.api.tracking import upload_folder

    prepare_process()
    print(f"Sent {pluralize(upload_folder(arguments.folder), 'recording')} to W&B.")
