"""find a threshold with a guaranteed error rate, or a guaranteed share of reviews"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.cli.flags import add_hints, add_run, hints_of, late_input, refuse_others
from abstain.runtime.process import prepare_process


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    add_run(parser, certified=False)
    parser.add_argument(
        "input",
        type=Path,
        nargs="?",
        metavar="INPUT",
        help="new labelled data; else the test split",
    )
    limit = parser.add_mutually_exclusive_group(required=True)
    limit.add_argument("--max_error", type=float, metavar="SHARE", help="of the answers, as 0.02")
    limit.add_argument("--max_rejection", type=float, metavar="SHARE", help="of all, as 0.05")
    parser.add_argument("--confidence", type=float, default=0.9, help="by default 0.9")
    add_hints(parser)


def run(arguments: Namespace, rest: list[str]) -> None:
    late_input(arguments, rest)
    refuse_others("certify", rest)

    from abstain.deploy.certify import Guarantee, certify
    from abstain.deploy.labelled import labelled_outputs
    from abstain.runs.reader import Run

    prepare_process()
    guarantee = Guarantee.of(arguments.max_error, arguments.max_rejection, arguments.confidence)
    run, hints = Run(arguments.run), hints_of(arguments)
    print(certify(run, labelled_outputs(run, arguments.input, hints, arguments.trust), guarantee))
