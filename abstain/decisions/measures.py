"""The metrics that are computed from a run's outputs on one split, and not kept in result.json.

They are plain functions of NumPy arrays, so a report and a search can both use them without torch.
Each gives None where it is not defined, as the AUROC is not for a model that makes no mistake.
"""

import math
import re

import numpy as np

from abstain.decisions.costs import Prices
from abstain.decisions.outcomes import Outcomes, risk_coverage
from abstain.decisions.predictions import log_softmax, softmax
from abstain.decisions.sample import LabelledSample
from abstain.runtime.errors import InputError, require

ECE_BINS = 15
ON_PROBABILITIES = ("ece", "nll")
NEED_TRUE_LABELS = ("auroc", *ON_PROBABILITIES, "balanced_loss", "balanced_error")
_WITH_PERCENT = re.compile(r"(error|coverage)@(\d+(?:\.\d+)?)(%?)")
_MAX_TEMPERATURE = 100.0  # the lowest is its inverse


def output_metric(name: str) -> str | None:
    """Return the standard spelling of a metric that `measure` computes, or None for another name.

    >>> output_metric("coverage@5.0%"), output_metric("coverage@0.5%"), output_metric("aurc")
    ('coverage@5', 'coverage@0.5%', None)
    """
    match = _WITH_PERCENT.fullmatch(name)
    if not match:
        return name if name in NEED_TRUE_LABELS else None
    percent = float(match[2])
    if match[1] == "error":
        require(1 < percent <= 100, f"the coverage of {name}", "in %, above 1 up to 100", percent)
        return f"error@{percent:g}"
    require(percent < 100, f"the risk of {name}", "in %, below 100", percent)
    if not 0 < percent < 1:
        return f"coverage@{percent:g}"
    if not match[3]:
        raise InputError(
            f"the risk of {name} is in %. Write coverage@{100 * percent:g} for "
            f"{100 * percent:g}%, or {name}% if you mean {percent:g}%."
        )
    return f"coverage@{percent:g}%"


def percent_in(metric: str) -> float:
    """Return the number in a metric such as error@90 or coverage@0.5%."""
    return float(metric.partition("@")[2].removesuffix("%"))


def higher_is_better(metric: str) -> bool:
    return metric == "auroc" or metric.startswith("coverage@")


def measure(
    metric: str, sample: LabelledSample, val: LabelledSample, prices: Prices
) -> float | None:
    """Compute a metric on a run's final predictions for one split.

    Args:
        metric: a name that `output_metric` has returned.
        sample: the split to measure, which may be `val` itself.
        val: the validation split, to which a temperature is fitted if the metric needs one.
    """
    if metric.startswith("error@"):
        return float(risk_coverage(sample).risk_at(percent_in(metric) / 100))
    if metric.startswith("coverage@"):
        return coverage_at_risk(sample, percent_in(metric) / 100)
    if not sample.has_true_labels:
        return None
    if metric == "auroc":
        return auroc(sample)
    if metric == "balanced_loss":
        return balanced_loss(Outcomes.of(sample, prices))
    if metric == "balanced_error":
        return balanced_error(Outcomes.of(sample, prices))
    probabilities = class_probabilities(sample, val)
    if probabilities is None:
        return None
    return {"ece": ece, "nll": nll}[metric](sample, probabilities)


def coverage_at_risk(sample: LabelledSample, risk: float) -> float:
    """Return the largest share that a threshold can answer with an error of at most `risk`."""
    curve = risk_coverage(sample)
    within_limit = (curve.risk <= risk) | np.isclose(curve.risk, risk, atol=0, rtol=1e-12)
    return float(curve.coverage[within_limit].max(initial=0))


def auroc(sample: LabelledSample) -> float | None:
    """Return the chance that a right answer has a higher confidence than a wrong one."""
    is_right = ~sample.wrong
    if len(np.unique(is_right[sample.row_weights > 0])) < 2:
        return None
    return auroc_of_rows(sample.predictions.ranking, is_right, sample.row_weights)


def auroc_of_rows(confidence: np.ndarray, is_right: np.ndarray, weights: np.ndarray) -> float:
    """Return the AUROC, in which a tie counts as a half. It is 0.5 if no pair can be compared."""
    _, levels = np.unique(confidence, return_inverse=True)
    rights = np.bincount(levels, weights * is_right)
    wrongs = np.bincount(levels, weights * ~is_right)
    pairs = rights.sum() * wrongs.sum()
    return float(rights @ (wrongs.cumsum() - wrongs / 2) / pairs) if pairs else 0.5


def balanced_loss(outcomes: Outcomes) -> float:
    """Return the mean, over the true classes, of the mean cost of a row of that class."""
    sample = outcomes.sample
    return _mean_over_classes(outcomes.paid(), sample.target, sample.row_weights)


def balanced_error(outcomes: Outcomes) -> float | None:
    """Return the mean, over the true classes that get an answer, of the error among the answers."""
    sample = outcomes.sample
    weights = sample.row_weights * ~outcomes.decisions.abstain
    if not weights.any():
        return None
    return _mean_over_classes(outcomes.mistakes, sample.target, weights)


def ece(sample: LabelledSample, probabilities: np.ndarray) -> float:
    """Return the expected calibration error of the likeliest class, over bins of equal width."""
    confidence = probabilities.max(1)
    is_right = probabilities.argmax(1) == sample.target
    bins = (confidence * ECE_BINS).astype(int).clip(max=ECE_BINS - 1)
    gaps = np.bincount(bins, sample.row_weights * (is_right - confidence))
    return float(np.abs(gaps).sum() / sample.row_weights.sum())


def nll(sample: LabelledSample, probabilities: np.ndarray) -> float | None:
    """Return the mean of −ln p for the true class, over the rows whose class the model knows."""
    from sklearn.metrics import log_loss  # which is slow to import

    known = _of_known_class(sample)
    if not known.any():
        return None
    classes = np.arange(probabilities.shape[1])
    weights = sample.row_weights[known]
    target = sample.target[known]
    return float(log_loss(target, probabilities[known], sample_weight=weights, labels=classes))


def needs_temperature(val: LabelledSample) -> bool:
    """Return whether a run's outputs hold only logits, and no probabilities of the model's own."""
    return val.predictions.log_probabilities is None


def class_probabilities(sample: LabelledSample, val: LabelledSample) -> np.ndarray | None:
    """Return the model's own probabilities, or else a softmax with a temperature fitted to `val`.

    PU data has no true labels in `val` to fit a temperature to. The result is then None.
    """
    predictions = sample.predictions
    if predictions.log_probabilities is not None and not needs_temperature(val):
        return softmax(predictions.log_probabilities)
    if not (val.has_true_labels and _of_known_class(val).any()):
        return None
    return softmax(predictions.logits.astype(np.float64) / fit_temperature(val))


def fit_temperature(val: LabelledSample) -> float:
    """Return the temperature from 0.01 to 100 at which the softmax has the least cross-entropy."""
    from scipy.optimize import minimize_scalar  # which is slow to import

    known = _of_known_class(val)
    logits = val.predictions.logits[known].astype(np.float64)
    target = val.target[known]
    weights = val.row_weights[known]

    def cross_entropy(log_temperature: float) -> float:
        log_probabilities = log_softmax(logits / math.exp(log_temperature))
        return float(-weights @ log_probabilities[np.arange(len(target)), target])

    limit = math.log(_MAX_TEMPERATURE)
    return math.exp(minimize_scalar(cross_entropy, bounds=(-limit, limit), method="bounded").x)


def _of_known_class(sample: LabelledSample) -> np.ndarray:
    """Return a mask of the rows that count, and whose true class has a logit."""
    classes = sample.predictions.logits.shape[1]
    return sample.labelled & (sample.target < classes) & (sample.row_weights > 0)


def _mean_over_classes(values: np.ndarray, target: np.ndarray, weights: np.ndarray) -> float:
    counted = weights > 0
    _, classes = np.unique(target[counted], return_inverse=True)
    totals = np.bincount(classes, (weights * values)[counted])
    return float(np.mean(totals / np.bincount(classes, weights[counted])))
