"""measure a run's model on its test split, on new labelled data or on shifted data"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.cli.flags import (
    add_costs,
    add_hints,
    add_labels,
    add_run,
    hints_of,
    late_input,
    refuse_others,
)
from abstain.config.slots import CONFIDENCE
from abstain.runtime.errors import InputError, RunError, warn
from abstain.runtime.messages import info
from abstain.runtime.process import is_main_rank, prepare_process


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    parser.epilog = (
        "With --certified, the command exits with 1 if the samples break a promise by more than "
        "chance explains (p < 0.05)."
    )
    add_run(parser)
    parser.add_argument(
        "input",
        type=Path,
        nargs="?",
        metavar="INPUT",
        help="a labelled table, or a folder of class folders; by default the run's test split",
    )
    parser.add_argument(
        "--trainer.accelerator", dest="accelerator", default="auto", help="auto, cpu or gpu"
    )
    parser.add_argument(
        "--trainer.devices", dest="devices", default="1", help="the number of devices; by default 1"
    )
    parser.add_argument(
        "--by", metavar="COLUMN", help="also show the figures for each value of this column"
    )
    group = parser.add_argument_group("comparing confidence scores and test sets, without training")
    group.add_argument(
        "--scores",
        action="append",
        default=[],
        metavar="all|NAME,…",
        help="compare these post-hoc confidence scores: "
        f"{', '.join(CONFIDENCE.builtin)}, or your own as my_file.my_score",
    )
    group.add_argument(
        "--run_dir",
        type=Path,
        metavar="DIR",
        help="write a new run to this folder, which decides by the one score given as --scores",
    )
    group.add_argument(
        "--shift",
        action="append",
        default=[],
        metavar="NAME[=PATH]",
        help="test the run, or a whole sweep, on another test set: noise-3, blur, corruptions-5, "
        "cifar10c-fog, held_out, or your own as NAME=PATH; may be repeated",
    )
    add_labels(parser)
    add_costs(parser)
    add_hints(parser)


def run(arguments: Namespace, rest: list[str]) -> None:
    late_input(arguments, rest)
    refuse_others("test", rest)
    if arguments.scores or arguments.shift or arguments.run_dir:
        _compare(arguments)
        return

    from abstain.api.certify import test
    from abstain.reports.deployment import assessment_text, review_of_assessment

    prepare_process()
    assessment = test(
        arguments.run,
        arguments.input,
        certified=arguments.certified,
        labels=arguments.labels,
        by=arguments.by,
        cost=arguments.cost,
        costs=arguments.costs,
        accelerator=arguments.accelerator,
        devices=arguments.devices,
        trust=arguments.trust,
        **hints_of(arguments),
    )
    if not is_main_rank():
        return
    print(assessment_text(assessment), flush=True)
    review = review_of_assessment(assessment)
    for warning in review.warnings() if review else ():
        warn(warning)
    info(f"Rule: {assessment.rule}")
    if assessment.is_broken and arguments.certified:
        raise RunError(
            "the certificate's promise is broken. The data has probably drifted: certify on new "
            "labels, or train again."
        )


def _compare(arguments: Namespace) -> None:
    """Run --scores and --shift."""
    if arguments.input:
        raise InputError("beside --scores or --shift, give other data as --shift NAME=INPUT.")
    is_given = {
        "--certified": arguments.certified,
        "--labels": arguments.labels is not None,
        "--by": arguments.by is not None,
        "--cost": arguments.cost is not None,
        "--costs": arguments.costs is not None,
        "--trainer.devices": arguments.devices != "1",
    }
    for flag in filter(is_given.get, is_given):
        raise InputError(f"--scores and --shift do not go with {flag}. Leave it out.")

    from abstain.api.evaluation import evaluate_run
    from abstain.reports.further import further_tests_text

    prepare_process()
    scores = [name.strip() for given in arguments.scores for name in given.split(",")]
    sets = [x for given in arguments.shift for x in ([given] if "=" in given else given.split(","))]
    tests = evaluate_run(
        arguments.run,
        scores,
        sets,
        arguments.run_dir,
        arguments.trust,
        arguments.accelerator,
        hints_of(arguments),
    )
    print(further_tests_text(tests), flush=True)
    if arguments.run_dir:
        info(f"Run folder: {arguments.run_dir}")
