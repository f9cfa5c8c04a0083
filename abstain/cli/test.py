"""score a finished run's model on new labelled data, its test split or shifted sets"""

from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from abstain.cli.flags import add_costs, add_hints, add_run, hints_of, late_input, refuse_others
from abstain.config.slots import CONFIDENCE, SCORES
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import info
from abstain.runtime.process import is_main_rank, prepare_process

if TYPE_CHECKING:
    from abstain.runs.run import Run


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
    group = parser.add_argument_group("to compare, with no training")
    group.add_argument(
        "--scores",
        action="append",
        default=[],
        metavar="all|NAME,…",
        help=f"rank post-hoc scores: {', '.join(CONFIDENCE.builtin)}, or my_file.my_score",
    )
    group.add_argument(
        "--run_dir", type=Path, metavar="DIR", help="make that one score the rule of a new run"
    )
    group.add_argument(
        "--shift",
        action="append",
        default=[],
        metavar="NAME[=PATH]",
        help="test the run, or a whole sweep, on a further set: noise-3, blur, corruptions-5, "
        "cifar10c-fog, held_out, or your own; may be repeated",
    )
    add_costs(parser)
    add_hints(parser)


def run(arguments: Namespace, rest: list[str]) -> None:
    late_input(arguments, rest)
    refuse_others("test", rest)
    if arguments.scores or arguments.shift or arguments.run_dir:
        return _further(arguments)

    from abstain.runs.run import Run

    (stored := Run(arguments.run)).require_finished()
    changed = (
        arguments.input or arguments.certified or arguments.costs or arguments.cost is not None
    )
    config = stored.config()
    untrained = config["data"]["class_path"] == SCORES or {"ensemble", "updated"} & set(config)
    return (_apply if changed or untrained else _repeat)(stored, arguments)


def _further(arguments: Namespace) -> None:
    if arguments.input:
        raise InputError("beside --scores or --shift, give other data as --shift NAME=INPUT.")
    for key, usual in (("certified", False), ("cost", None), ("costs", None), ("devices", "1")):
        if getattr(arguments, key) != usual:
            flag = "--trainer.devices" if key == "devices" else f"--{key}"
            raise InputError(f"--scores and --shift do not go with {flag}. Leave it out.")

    from abstain.evaluation.further import evaluate_further
    from abstain.evaluation.sets import named_sets
    from abstain.evaluation.subject import Subject

    prepare_process()
    scores = [name.strip() for given in arguments.scores for name in given.split(",")]
    names = (
        x for given in arguments.shift for x in ([given] if "=" in given else given.split(","))
    )
    how = {"trust": arguments.trust, "accelerator": arguments.accelerator}
    subject_of = partial(Subject, **how, hints=hints_of(arguments))
    found = evaluate_further(
        arguments.run, subject_of, scores, named_sets(names), arguments.run_dir
    )
    print(found.text, flush=True)
    if arguments.run_dir:
        info(f"Run folder: {arguments.run_dir}")


def _repeat(run: "Run", arguments: Namespace) -> None:
    from abstain.deploy.rules import rule_of
    from abstain.reports.run import closing_table
    from abstain.training.evaluate import retest

    prepare_process()
    hints_of(arguments)
    hardware = {"accelerator": arguments.accelerator, "devices": arguments.devices}
    result = retest(run.folder, arguments.trust, hardware)
    if is_main_rank():
        print(closing_table(result))
        info(f"Rule: {rule_of(run.prices().costs, None, ()).text}")


def _apply(run: "Run", arguments: Namespace) -> None:
    from abstain.decisions.costs import costs_from
    from abstain.deploy.certify import check_promise
    from abstain.deploy.labelled import labelled_outputs
    from abstain.deploy.rules import VOIDED, latest_certificate, rule_of
    from abstain.metrics.summary import summarise
    from abstain.reports.review import Review, class_table
    from abstain.reports.run import closing_table

    prepare_process()
    costs, path, hints = (
        costs_from(arguments.cost, arguments.costs),
        arguments.input,
        hints_of(arguments),
    )
    certificate = latest_certificate(run) if arguments.certified else None
    if certificate and costs:
        raise InputError(VOIDED)
    for key, usual in (("accelerator", ("auto", "cpu")), ("devices", ("1",))):
        if (value := getattr(arguments, key)) not in usual:
            warn(f"trainer.{key} {value} has no effect here: INPUT and saved outputs use the CPU.")
    data = labelled_outputs(run, path, hints, arguments.trust, costs)
    if data.familiar:
        warn(f"the model has seen {data.familiar:,} of these samples, which flatters its figures.")
    if data.val.expert is not None and data.outputs.expert is None:
        warn(f"{path} has no expert's answers, so the expert counts as flawless.")
    rule = rule_of(data.prices.costs, certificate, data.classes, run.description().guard)
    decided = data.outputs.shifted(rule.by_class)
    review = Review(decided, data.val, data.prices, "samples")
    result = run.result() | summarise({"val": data.val, "test": decided}, data.prices)
    result |= {"costs": data.prices.costs.to_dict(), "choices": []} if costs else {}
    table = closing_table(result | ({"data": path.name} if path else {}))
    print(table, review.summary().text(), class_table(decided, data.classes).text(), sep="\n\n")
    if certificate and decided.labels.exact:
        print(f"\n{check_promise(certificate, decided, data.classes)}")
    for warning in review.warnings():
        warn(warning)
    info(f"Rule: {rule.text}")
