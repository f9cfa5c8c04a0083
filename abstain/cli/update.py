"""make a new run from an old one and newly labelled rows, and compare the two"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.cli.flags import add_hints, add_labels, add_run, hints_of, refuse_others
from abstain.runtime.messages import info
from abstain.runtime.process import prepare_process


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    add_run(parser, certified=False)
    parser.add_argument(
        "input", type=Path, metavar="INPUT", help="new rows, with the labels that are known"
    )
    parser.add_argument("--run_dir", type=Path, metavar="DIR", help="by default beside RUN")
    parser.add_argument(
        "--retrain", action="store_true", help="train again; else only the rule is new"
    )
    parser.add_argument(
        "--audit", metavar="N%", help="the audit's share, if INPUT lacks the unlabelled rows"
    )
    add_labels(parser)
    add_hints(parser)


def run(arguments: Namespace, rest: list[str]) -> None:
    refuse_others("update", rest)

    from abstain.api.update import update_run
    from abstain.reports.deployment import update_text

    prepare_process()
    comparison = update_run(
        arguments.run,
        arguments.input,
        arguments.run_dir,
        arguments.retrain,
        arguments.audit,
        arguments.labels,
        arguments.trust,
        hints_of(arguments),
    )
    print(update_text(comparison), flush=True)
    info(f"Run folder: {comparison.folder}")
