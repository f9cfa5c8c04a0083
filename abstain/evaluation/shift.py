"""Testing runs on further test sets, and keeping the figures in their folders for the report."""

from collections.abc import Sequence
from typing import Any

import torch

from abstain.decisions.costs import Costs
from abstain.evaluation.sets import ShiftedSet
from abstain.evaluation.subject import Subject
from abstain.metrics.summary import METRICS, Outputs, reported_split, summarise
from abstain.reports.review import TextTable
from abstain.runs.writer import add_shift
from abstain.runtime.errors import InputError, warn


def store(subject: Subject, shifted: ShiftedSet, outputs: Outputs) -> None:
    """Keep these outputs in the run. A name stands for one test set, and is never reused."""
    run, name = subject.run, shifted.name
    if name in (stored := run.shifts()):
        before = run.shift_outputs(name)
        same = before.target.equal(outputs.target) and torch.allclose(
            before.scores, outputs.scores, rtol=0.01, atol=0.01
        )
        if not same:
            raise InputError(
                f"{run.folder} has another test set named {name}: {stored[name]['about']}. Give "
                "this one another name, or delete that one's two files in shifts/."
            )
        return
    if run.description().expert and outputs.expert is None:
        warn(f"the test set {name} has no expert's answers, so the expert counts as flawless.")
    metrics = summarise({"val": run.outputs("val"), "test": outputs}, subject.prices(outputs))
    add_shift(run, name, outputs, {"about": shifted.about, "metrics": metrics["test"]})


def shift_records(subject: Subject, sets: Sequence[ShiftedSet]) -> list[dict[str, Any]]:
    """Test the run on each set, and return a record for its own test split and for each."""
    for each in sets:
        store(subject, each, each.outputs(subject))
    result, stored = subject.run.result(), subject.run.shifts()
    split = reported_split(result)
    figures = {split: result[split]} | {each.name: stored[each.name]["metrics"] for each in sets}
    return [
        {"test_set": name} | {key: metrics[key] for key in ("samples", *METRICS, "aurc", "augrc")}
        for name, metrics in figures.items()
    ]


def shift_table(records: Sequence[dict[str, Any]], costs: Costs) -> TextTable:
    shares = [*list(METRICS)[1:], "aurc", "augrc"]
    rows = [
        [
            each["test_set"],
            f"{each['samples']:,}",
            costs.number(each["abstention_loss"]),
            *("-" if each[key] is None else f"{100 * each[key]:.2f}" for key in shares),
        ]
        for each in records
    ]
    header = ["", "samples", costs.heading, "error", "rejection", "AURC", "AUGRC"]
    return TextTable("The run's own rule on each test set, with shares in %:", header, rows)
