"""score a finished run's model on its test split"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.cli.flags import refuse_others
from abstain.training.process import prepare_process
from abstain.training.ranks import is_main_rank


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    parser.add_argument("run", type=Path, metavar="RUN", help="a folder that `abstain fit` made")
    parser.add_argument(
        "--trust",
        action="append",
        default=[],
        metavar="MODULE",
        help="let the run import this module, whose code then runs; may be repeated",
    )
    parser.add_argument(
        "--trainer.accelerator", dest="accelerator", default="auto", help="auto, cpu or gpu"
    )
    parser.add_argument("--trainer.devices", dest="devices", default="1", help="by default 1")


def run(arguments: Namespace, rest: list[str]) -> None:
    refuse_others("test", rest)

    from abstain.reports.closing import closing_table
    from abstain.training.evaluate import retest

    prepare_process()
    hardware = {"accelerator": arguments.accelerator, "devices": arguments.devices}
    result = retest(arguments.run, arguments.trust, hardware)
    if is_main_rank():
        print(closing_table(result))
