"""score a finished run's model on new labelled data, or on its test split"""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from abstain.cli.flags import add_hints, add_run, hints_of, late_input, refuse_others
from abstain.runtime.errors import warn
from abstain.runtime.messages import info
from abstain.runtime.process import is_main_rank, prepare_process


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
    from abstain.reports.run import closing_table
    from abstain.training.evaluate import retest

    prepare_process()
    hints_of(arguments)
    hardware = {"accelerator": arguments.accelerator, "devices": arguments.devices}
    result = retest(arguments.run, arguments.trust, hardware)
    if is_main_rank():
        print(closing_table(result))
        info(f"Rule: {rule_of(result['cost'], None)[1]}")


def _apply(arguments: Namespace) -> None:
    from abstain.deploy.certify import check_promise
    from abstain.deploy.labelled import labelled_outputs
    from abstain.deploy.trained import latest_certificate, rule_of
    from abstain.metrics.summary import summarise
    from abstain.reports.review import Review, class_table
    from abstain.reports.run import closing_table
    from abstain.runs.reader import Run

    prepare_process()
    run = Run(arguments.run)
    run.require_finished()
    certificate, cost = (
        latest_certificate(run) if arguments.certified else None,
        run.result()["cost"],
    )
    threshold, rule = rule_of(cost, certificate)
    path, hints = arguments.input, hints_of(arguments)
    for key, usual in (("accelerator", ("auto", "cpu")), ("devices", ("1",))):
        if (value := getattr(arguments, key)) not in usual:
            warn(
                f"trainer.{key} {value} has no effect with INPUT or --certified, which use the CPU."
            )
    data = labelled_outputs(run, path, hints, arguments.trust)
    if data.familiar:
        warn(f"the model has seen {data.familiar:,} of these samples, which flatters its figures.")
    decided = data.outputs.shifted(threshold)
    review = Review(decided, run.outputs("val"), data.classes, cost, "samples")
    result = run.result() | summarise({"val": review.val, "test": decided}, cost)
    table = closing_table(result | ({"data": path.name} if path else {}))
    print(table, review.summary().text(), class_table(decided, data.classes).text(), sep="\n\n")
    if certificate and decided.labels.exact:
        print(f"\n{check_promise(certificate, decided)}")
    for warning in review.warnings():
        warn(warning)
    info(f"Rule: {rule}")
