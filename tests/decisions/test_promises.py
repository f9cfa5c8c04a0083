"""Promises for single classes, in simulation."""

import numpy as np
import pytest

from abstain.decisions.sample import LabelledSample
from abstain.decisions.thresholds import Thresholds
from benchmarks import promises


def test_the_closed_form_is_what_the_samples_show():
    random, found = np.random.default_rng(0), Thresholds(2.0, {1: 0.5})
    sample = LabelledSample.concatenate([promises.draw(random) for _ in range(100)])
    score, answer, target = sample.predictions.confidence, sample.predictions.answer, sample.target
    answered = score > np.where(answer == 1, 0.5, 2.0)
    counts = np.bincount(2 * target[answered] + answer[answered]).reshape(2, 2)
    assert counts / len(score) == pytest.approx(promises.true_shares(found), rel=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("case", promises.CASES)
def test_promises_hold_together_and_are_mostly_given(case):
    found = promises.simulate(promises.CASES[case], draws=300)
    assert found.broken <= 0.14
    assert found.certified >= 0.9 or promises.NAMED in promises.CASES[case]
    assert found.certified >= 0.5
    assert found.coverage > 0.95
