"""test numerically whether a loss is calibrated"""

import re
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from pathlib import Path

from abstain.cli.flags import parse_flags, refuse_others
from abstain.config.slots import METHOD
from abstain.runtime.errors import InputError, RunError
from abstain.runtime.messages import info
from abstain.runtime.process import importing_torch
from abstain.sweeps.grid import parse_values

_MORE = """\
A loss is calibrated if the outputs that minimise it make the decisions with the lowest
expected cost (Chow's rule). The check needs no data and no network.

The method's arguments are flags too, such as --method.phi logistic.
The command exits with 1 if it finds a counter-example.
"""


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    parser.epilog = _MORE
    parser.formatter_class = RawDescriptionHelpFormatter
    parser.add_argument(
        "--method",
        required=True,
        metavar="NAME|CLASS_PATH",
        help=f"the loss to check: {', '.join(METHOD.builtin)}, or your own, as my_file.MyLoss",
    )
    parser.add_argument(
        "--cost",
        required=True,
        type=float,
        metavar="C",
        help="the cost of an abstention, where a wrong answer costs 1",
    )
    parser.add_argument(
        "--classes",
        metavar="K,K,…",
        help="the numbers of classes to try, each from 2 to 100; by default 2,3,10",
    )
    parser.add_argument(
        "--output",
        type=Path,
        metavar="DIR",
        help="the folder for the plot of the excess risks; by default a folder in runs/",
    )


def run(arguments: Namespace, rest: list[str]) -> None:
    flags = parse_flags(rest)
    refuse_others("check", [f"--{key}" for key in flags if not key.startswith("method.")])
    counts = [] if arguments.classes is None else parse_values("--classes", arguments.classes)
    if not all(map(str.isdecimal, counts)):
        raise InputError(f"--classes takes whole numbers, such as 2,5, got {arguments.classes!r}.")

    with importing_torch():
        from abstain.api.check import check_method, plot_growth

    verdict = check_method(arguments.method, flags, arguments.cost, list(map(int, counts)))
    print(verdict, flush=True)
    settings = [f"{key.removeprefix('method.')}={value}" for key, value in flags.items()]
    label = " ".join([arguments.method, *settings])
    name = re.sub(r"[^\w.-]", "-", f"check-{label[:100]}-c{arguments.cost}")
    output = arguments.output or Path("runs") / name
    plot_growth(verdict, label, output)
    info(f"The plot of its excess risks is {output / 'growth.png'}")
    if not verdict:
        raise RunError(f"{arguments.method} is not calibrated: see the counter-example.")
