"""Certifying another model's scores as they are, on all labels.

A calibration is learnt from labels, so those labels can prove nothing about it. The model's own
answer and confidence have learnt nothing from them. A threshold on those can be tested on all.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from abstain.decisions.guarantees import ThresholdSearch
from abstain.decisions.predictions import Predictions, softmax
from abstain.decisions.promises import Promise
from abstain.decisions.sample import LabelledSample
from abstain.decisions.thresholds import Thresholds

SHARE_OF_DELTA = 0.9  # the rest is for the calibrated rule, on the rows that it has not seen


def certify_uncalibrated(
    promises: Sequence[Promise],
    sample: LabelledSample,
    unlabelled: np.ndarray | None,
    cost_log_odds: float,
    delta: float,
    to_limit: bool,
) -> Thresholds | None:
    """Return certified thresholds on the log-odds of the uncalibrated answer, or None.

    Args:
        unlabelled: the log-probabilities of further rows, on which to place the thresholds. By
            default the sample's own are used, without their labels.
        cost_log_odds: ln(c / (1 − c)). Adding it puts Chow's threshold at 0.
    """

    def shifted(predictions: Predictions) -> Predictions:
        given = predictions.without_calibration()
        return replace(given, confidence=given.confidence + cost_log_odds)

    test = sample.with_predictions(shifted(sample.predictions))
    if unlabelled is None:
        guide = _labelled_by_model(test.predictions, sample.row_weights)
    else:
        given = Predictions.from_logits(unlabelled, unlabelled.max(1), uncalibrated=unlabelled)
        guide = _labelled_by_model(shifted(given), np.ones(len(given)))
    preferred = _matching_threshold(test.predictions.confidence, sample.predictions.ranking > 0)
    found = ThresholdSearch(promises, test, guide, delta, to_limit, preferred).run()
    if found is None:
        return None
    by_class = {label: value - cost_log_odds for label, value in found.by_class.items()}
    return Thresholds(found.shared - cost_log_odds, by_class, uncalibrated=True)


def _labelled_by_model(predictions: Predictions, weights: np.ndarray) -> LabelledSample:
    """Return the sample that the model's own probabilities lead one to expect.

    Each row comes twice: as right, and as wrong with the runner-up for its class. If the model is
    mistaken about itself, fewer answers are certified, but the certificate is still valid.
    """
    rows = np.arange(len(predictions))
    probabilities = softmax(predictions.logits)
    right = probabilities[rows, predictions.answer]
    probabilities[rows, predictions.answer] = -1
    return LabelledSample(
        predictions.select(np.tile(rows, 2)),
        np.concatenate([predictions.answer, probabilities.argmax(1)]),
        np.tile(rows, 2),
        sampling_weight=np.concatenate([weights * right, weights * (1 - right)]),
    )


def _matching_threshold(ranking: np.ndarray, answered: np.ndarray) -> float:
    """Return a threshold on `ranking` that answers about as many rows as are `answered`."""
    return float(np.quantile(ranking, 1 - answered.mean())) - 1e-6
