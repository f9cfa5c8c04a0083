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
    parser.add_argument(
        "--run_dir", type=Path, metavar="DIR", help="the new run's folder; by default beside RUN"
    )
    parser.add_argument(
        "--retrain",
        action="store_true",
        help="train a table model again on the old and the new rows, which are joined in the new "
        "run's data/; by default the model stays, and only its calibration or threshold and its "
        "guard are fitted again",
    )
    parser.add_argument(
        "--audit",
        metavar="N%",
        help="the share of rows that were audited; needed only if INPUT holds just the reviewed "
        "and the audited rows, and has no column `audit`",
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
