"""score a finished run's model on new labelled data, or on its test split"""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from abstain.cli.flags import refuse_others
from abstain.cli.options import add_hints, add_run, hints_of, late_input
from abstain.errors import warn
from abstain.messages import say
from abstain.training.process import prepare_process
from abstain.training.ranks import is_main_rank


def describe(parser: ArgumentParser) -> None:
    parser.description = __doc__
    add_run(parser)
    parser.add_argument(
        "input", type=Path, nargs="?", metavar="INPUT", help="a table, or a folder of class folders"
    )
    parser.add_argument(
        "--trainer.accelerator", dest="accelerator", default="auto", help="auto, cpu or gpu"
    )
    parser.add_argument("--trainer.devices", dest="devices", default="1", help="by default 1")
    add_hints(parser)


def run(arguments: Namespace, rest: list[str]) -> None:
    late_input(arguments, rest)
    refuse_others("test", rest)
    if arguments.input or arguments.certified:
        _apply(arguments)
    else:
        _repeat(arguments)


def _repeat(arguments: Namespace) -> None:
    from abstain.deploy.trained import rule_of
    from abstain.reports.closing import closing_table
    from abstain.training.evaluate import retest

    prepare_process()
    hardware = {"accelerator": arguments.accelerator, "devices": arguments.devices}
    result = retest(arguments.run, arguments.trust, hardware)
    if is_main_rank():
        print(closing_table(result))
        say(f"Rule: {rule_of(result['cost'], None)[1]}")


def _apply(arguments: Namespace) -> None:
    from abstain.deploy.labelled import held_out, score_labelled
    from abstain.deploy.trained import load
    from abstain.metrics.summary import summarise
    from abstain.reports.closing import closing_table
    from abstain.reports.review import Review, class_grid
    from abstain.runs.reader import Run

    prepare_process()
    model, run = load(arguments.run, arguments.certified, arguments.trust), Run(arguments.run)
    path = arguments.input
    data = score_labelled(run, model, path, hints_of(arguments)) if path else held_out(run)
    if data.familiar:
        warn(f"the model has seen {data.familiar:,} of these samples, which flatters its figures.")
    decided = replace(data.outputs, acceptance=data.outputs.acceptance.double() - model.threshold)
    review = Review(decided, run.outputs("val"), data.classes, model.cost, "samples")
    result = run.result() | summarise({"val": review.val, "test": decided}, model.cost)
    table = closing_table(result | ({"data": path.name} if path else {}))
    print(table, review.summary().text(), class_grid(decided, data.classes).text(), sep="\n\n")
    for warning in review.warnings():
        warn(warning)
    say(f"Rule: {model.rule}")
