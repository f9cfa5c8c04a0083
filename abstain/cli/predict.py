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
        "--details",
        action="store_true",
        help="add each class's probability, the expected cost, the gain from a review, the second "
        "likeliest class, the rule that decided, and why a row is unfamiliar",
    )
    parser.add_argument(
        "--reasons",
        action="store_true",
        help="explain each decision, and name the inputs that mattered most; this is slower",
    )
    parser.add_argument(
        "--budget",
        metavar="N|N%",
        help="send at most this many rows to review, choosing those where a review gains most, and "
        "answer the others. All of INPUT is read before anything is written. With --certified, the "
        "certificate must limit only the reviews.",
    )
    parser.add_argument(
        "--audit", metavar="N%", help="mark a random share of all rows for a person to label"
    )
    parser.add_argument(
        "--seed", type=int, help="the seed of the audit's random draw (default: a new one)"
    )
    parser.add_argument(
        "--queue",
        type=Path,
        metavar="FILE",
        help="also write the rows that people should label to this .csv or .xlsx file",
    )
    add_costs(parser)
    add_switch(parser, "--escape", "put a ' before text that a spreadsheet would run as a formula")
    add_hints(parser)


def run(arguments: Namespace, rest: list[str]) -> None:
    refuse_others("predict", rest)

    from abstain.api.predict import write_predictions

    prepare_process()
    model = write_predictions(
        sys.stdout.buffer,
        arguments.run,
        arguments.input,
        certified=arguments.certified,
        cost=arguments.cost,
        costs=arguments.costs,
        budget=arguments.budget,
        details=arguments.details,
        reasons=arguments.reasons,
        audit=arguments.audit,
        seed=arguments.seed,
        queue=arguments.queue,
        ids=arguments.id,
        escape=arguments.escape == "true",
        trust=arguments.trust,
        hints=hints_of(arguments),
    )
    budget = f" The budget limits the reviews to {arguments.budget}." if arguments.budget else ""
    info(f"Rule: {model.rule}{budget}")
    if arguments.queue:
        unaudited = ""
        if not arguments.audit:
            unaudited = " Without --audit, its labels cannot support a certificate."
        info(f"The queue is {arguments.queue}.{unaudited}")
