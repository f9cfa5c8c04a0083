"""find a threshold that keeps the errors or the reviews below a limit, with a guarantee"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.cli.flags import add_case_id, add_hints, add_labels, add_run, hints_of, refuse_others
from abstain.runtime.errors import InputError
from abstain.runtime.process import prepare_process


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    parser.epilog = (
        "Give one limit or several, which then hold together. If the labelled rows cannot show "
        "that the limits hold, the command says why, stores nothing, and exits with 0."
    )
    add_run(parser, certified=False)
    parser.add_argument(
        "inputs",
        type=Path,
        nargs="*",
        metavar="INPUT",
        help="labelled tables, or folders of class folders, which are pooled; by default the "
        "run's test split",
    )
    parser.add_argument(
        "--max_error",
        action="append",
        default=[],
        metavar="[CLASS=]SHARE",
        help="the highest share of the answers that may be wrong, such as 0.02; fraud=0.02 limits "
        "only the answers 'fraud'; may be repeated",
    )
    parser.add_argument(
        "--max_missed",
        action="append",
        default=[],
        metavar="CLASS=SHARE",
        help="the highest share of a class's rows that may get a wrong answer, such as "
        "fraud=0.25; may be repeated",
    )
    parser.add_argument(
        "--max_rejection",
        type=float,
        metavar="SHARE",
        help="the highest share of all rows that may go to review, such as 0.05",
    )
    parser.add_argument(
        "--confidence",
        type=float,
        default=0.9,
        help="how sure the guarantee is; by default 0.9, which allows a false certificate in at "
        "most one attempt in ten",
    )
    parser.add_argument(
        "--to_limit",
        action="store_true",
        help="answer as many rows as the limits allow, or with only --max_rejection, review as "
        "many; by default the run's own threshold stays if it keeps the limits",
    )
    parser.add_argument(
        "--by",
        metavar="COLUMN",
        help="keep the limits separately for each value of this column, with one rule for all",
    )
    add_labels(parser)
    add_case_id(parser)
    add_hints(parser)


def run(arguments: Namespace, rest: list[str]) -> None:
    while rest and not rest[0].startswith("-"):  # argparse leaves an INPUT that follows a flag
        arguments.inputs.append(Path(rest.pop(0)))
    refuse_others("certify", rest)
    max_error = _limits("max_error", arguments.max_error)
    max_missed = _limits("max_missed", arguments.max_missed)

    from abstain.api.certify import certify_run
    from abstain.reports.deployment import certification_text

    prepare_process()
    outcome = certify_run(
        arguments.run,
        arguments.inputs,
        (max_error, max_missed, arguments.max_rejection),
        arguments.confidence,
        arguments.to_limit,
        arguments.labels,
        arguments.id,
        arguments.by,
        arguments.trust,
        hints_of(arguments),
    )
    print(certification_text(outcome))


def _limits(key: str, given: list[str]) -> dict[str | None, float]:
    limits: dict[str | None, float] = {}
    for each in given:
        name, _, number = each.rpartition("=")
        try:
            limits[name or None] = float(number)
        except ValueError:
            raise InputError(
                f"--{key} takes a share, such as 0.02 or fraud=0.02, got {each!r}."
            ) from None
    return limits
