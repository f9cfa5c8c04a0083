"""answer or abstain on each row of a table, or each image in a folder, as CSV"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.cli.flags import add_hints, add_run, add_switch, hints_of, refuse_others
from abstain.runtime.errors import InputError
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
    add_switch(parser, "--escape", "put a ' before text that a spreadsheet would run as a formula")
    add_hints(parser)


def run(arguments: Namespace, rest: list[str]) -> None:
    refuse_others("predict", rest)

    import pandas as pd

    from abstain.deploy.inputs import InputReader
    from abstain.deploy.trained import OUTPUT_COLUMNS, open_model, write_decisions
    from abstain.runs.reader import Run

    prepare_process()
    ids = list(dict.fromkeys(arguments.id))
    if taken := [name for name in ids if name in OUTPUT_COLUMNS]:
        raise InputError(
            f"the output has a column {taken[0]} of its own. Give --id {taken[0].upper()}."
        )
    model = open_model(Run(arguments.run), arguments.certified, arguments.trust)
    parts = InputReader(model.schema, hints_of(arguments), ids).parts(arguments.input)
    decisions = model.decisions(parts, pd.Series(model.classes, dtype="string"))
    write_decisions(decisions, sys.stdout.buffer, escape=arguments.escape == "true")
    info(f"Rule: {model.rule}")
