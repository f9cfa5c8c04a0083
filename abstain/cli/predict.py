"""answer or abstain on each row of a table, or each image in a folder, as CSV"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.cli.flags import add_costs, add_hints, add_run, add_switch, hints_of, refuse_others
from abstain.runtime.messages import info
from abstain.runtime.process import prepare_process


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    add_run(parser)
    parser.add_argument("input", type=Path, metavar="INPUT", help="a table, or a folder of images")
    parser.add_argument(
        "--id",
        action="append",
        default=[],
        metavar="COLUMN",
        help="copy this column of INPUT to the output; may be repeated",
    )
    parser.add_argument(
        "--details", action="store_true", help="add probabilities, costs, runner-up and reason"
    )
    parser.add_argument(
        "--budget", metavar="N|N%", help="review at most so many rows, those that gain most"
    )
    parser.add_argument(
        "--audit", metavar="N%", help="mark a random share of all rows for a person to label"
    )
    parser.add_argument("--seed", type=int, help="for the audit; by default a new one each time")
    add_costs(parser)
    add_switch(parser, "--escape", "put a ' before text that a spreadsheet would run as a formula")
    add_hints(parser)


def run(arguments: Namespace, rest: list[str]) -> None:
    refuse_others("predict", rest)

    import pandas as pd

    from abstain.deploy.loading import open_predictor
    from abstain.deploy.output import write_decisions
    from abstain.deploy.predictor import Request

    request = Request.of(arguments.budget, arguments.details, arguments.audit, arguments.seed)
    prepare_process()
    model = open_predictor(arguments.run, arguments.certified, arguments.trust)
    model = model.repriced(arguments.cost, arguments.costs)
    reader = model.reader(hints_of(arguments), list(dict.fromkeys(arguments.id)))
    names = pd.Series(model.classes, dtype="string")
    decisions = model.decisions(reader.parts(arguments.input), names, request)
    write_decisions(decisions, sys.stdout.buffer, escape=arguments.escape == "true")
    info(
        f"Rule: {model.rule}"
        + f" Of those, at most {arguments.budget} go to review." * bool(request.budget)
    )
