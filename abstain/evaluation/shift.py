"""Testing runs on further test sets, and keeping the figures in their folders for the report."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from abstain.decisions.outcomes import Outcomes
from abstain.decisions.sample import LabelledSample
from abstain.decisions.summary import METRICS, reported_split, split_metrics
from abstain.evaluation.sets import ShiftedSet
from abstain.evaluation.subject import Subject
from abstain.runtime.errors import InputError, warn


def store(subject: Subject, shifted: ShiftedSet, sample: LabelledSample) -> None:
    """Keep the outputs on a test set in the run. A name stands for one set, and is never reused."""
    run = subject.run
    name = shifted.name
    stored = run.shifts()
    if name in stored:
        before = run.shift_outputs(name)
        same = np.array_equal(before.target, sample.target) and np.allclose(
            before.predictions.logits, sample.predictions.logits, rtol=0.01, atol=0.01
        )
        if not same:
            raise InputError(
                f"{run.folder} has another test set named {name}: {stored[name]['about']}. Give "
                "this one another name, or delete that one's two files in shifts/."
            )
        return
    if subject.model.policy.has_expert and sample.expert is None:
        warn(f"the test set {name} has no expert's answers, so the expert counts as flawless.")
    metrics = split_metrics(Outcomes.of(sample, subject.prices(sample)), run.outputs("val"))
    run.add_shift(name, sample, {"about": shifted.about, "metrics": metrics})


def shift_records(subject: Subject, sets: Sequence[ShiftedSet]) -> list[dict[str, Any]]:
    """Test the run on each set, and return a record for its own test split and for each."""
    for shifted in sets:
        store(subject, shifted, shifted.outputs(subject))
    result = subject.run.result()
    stored = subject.run.shifts()
    split = reported_split(result)
    figures = {split: result[split]}
    figures |= {shifted.name: stored[shifted.name]["metrics"] for shifted in sets}
    return [
        {"test_set": name} | {key: metrics[key] for key in ("samples", *METRICS, "aurc", "augrc")}
        for name, metrics in figures.items()
    ]
