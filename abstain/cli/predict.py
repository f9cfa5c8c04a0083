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
        "--details", action="store_true", help="add the probabilities, costs and the runner-up"
    )
    parser.add_argument(
        "--budget", metavar="N|N%", help="review at most so many rows, those that gain most"
    )
    add_costs(parser)
    add_switch(parser, "--escape", "put a ' before text that a spreadsheet would run as a formula")
    add_hints(parser)


def run(arguments: Namespace, rest: list[str]) -> None:
    refuse_others("predict", rest)

    import pandas as pd

    from abstain.decisions.budget import Budget
    from abstain.decisions.costs import costs_from
    from abstain.deploy.output import write_decisions
    from abstain.deploy.trained import open_model
    from abstain.runs.reader import Run

    prepare_process()
    costs = costs_from(arguments.cost, arguments.costs)
    budget = None if arguments.budget is None else Budget.parse(arguments.budget)
    model = open_model(Run(arguments.run), arguments.certified, arguments.trust).with_costs(costs)
    reader = model.reader(hints_of(arguments), list(dict.fromkeys(arguments.id)))
    names = pd.Series(model.classes, dtype="string")
    decisions = model.decisions(reader.parts(arguments.input), names, budget, arguments.details)
    write_decisions(decisions, sys.stdout.buffer, escape=arguments.escape == "true")
    info(
        f"Rule: {model.rule}"
        + f" Of those, at most {arguments.budget} go to review." * bool(budget)
    )
