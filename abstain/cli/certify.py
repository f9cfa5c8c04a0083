"""find a threshold that guarantees error rates, also of single classes, or a share of reviews"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.cli.flags import add_case_id, add_hints, add_labels, add_run, hints_of, refuse_others
from abstain.runtime.errors import InputError
from abstain.runtime.process import prepare_process


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    add_run(parser, certified=False)
    parser.add_argument(
        "inputs",
        type=Path,
        nargs="*",
        metavar="INPUT",
        help="new labelled data, which is pooled; by default the test split",
    )
    by_class = {
        "--max_error": ("[CLASS=]SHARE", "of all answers, as 0.02, or of those that name a class"),
        "--max_missed": ("CLASS=SHARE", "of a class's samples, that may get a wrong answer"),
    }
    for flag, (metavar, meaning) in by_class.items():
        parser.add_argument(flag, action="append", default=[], metavar=metavar, help=meaning)
    parser.add_argument("--max_rejection", type=float, metavar="SHARE", help="of all, as 0.05")
    parser.add_argument("--confidence", type=float, default=0.9, help="by default 0.9")
    parser.add_argument(
        "--to_limit",
        action="store_true",
        help="go as far as the limits allow; by default the run's own rule is kept if it passes",
    )
    parser.add_argument(
        "--by", metavar="COLUMN", help="keep the limits in each of its segments, by one rule"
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
                f"--{key} takes a share, as 0.02 or fraud=0.02, got {each!r}."
            ) from None
    return limits
