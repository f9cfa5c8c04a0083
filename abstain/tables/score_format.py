"""The form in which another model writes its scores, and how it is inferred from a table.

Nothing here sees a label, so a certificate may use every label to test the model's own ranking.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

LEAST_PROBABILITY = 1e-7  # below this, float32 cannot tell 1 − p from 0
# The feature of a row with no usable score. It is the `fill` that marks a gap in a column.
NO_SCORE = 2.0**-100
ROUNDING = 0.01  # how far a value may lie outside the range from 0 to 1
_STRAY_SHARE = 0.05
_CONFIDENCE_TOPS = (1, 5, 10, 100)
_LOG_OF_ZERO = -9999  # what some APIs write for a class that is not among the likeliest
_USUAL_MARGIN = 16  # the calibration has its finer pieces within this difference of two logits
_WIDEST_MARGIN = 64  # and it treats all larger differences alike


@dataclass(frozen=True)
class ScoreFormat:
    """What the score columns mean. `Schema.scores` holds these fields.

    Args:
        kind: "probabilities" or "logits", with a column for each class, or one column for the class
            `positive`; or "answer", with an answer and then a confidence from 0 to `top`.
        logarithms: whether the numbers are log-probabilities. With a column for each class, their
            kind is "logits".
        temperature: what logits are divided by.
        infinite_margin: how far an infinite logit is put from the largest finite one of its row.
        knows_no_score: whether the scorer recognises `NO_SCORE`. An older ONNX graph does not.
    """

    kind: str
    positive: int | None = None
    top: float = 1
    logarithms: bool = False
    temperature: float = 1.0
    infinite_margin: float = _WIDEST_MARGIN
    knows_no_score: bool = False

    @property
    def limits(self) -> tuple[float, float]:
        """The least and the greatest value that a score can have."""
        if self.logarithms:
            return -math.inf, 0
        return (-math.inf, math.inf) if self.kind == "logits" else (0, self.top)

    def out_of_range(self, values: np.ndarray) -> np.ndarray:
        """Return a mask of the values that rounding cannot have moved out of their range."""
        least, greatest = self.limits
        return (values < least - ROUNDING) | (values > greatest + ROUNDING * self.top)

    def clipped(self, values: np.ndarray) -> np.ndarray:
        """Move values into their range, and write the logarithm of 0 as −∞."""
        if self.logarithms:
            values = np.where(values <= _LOG_OF_ZERO, -np.inf, values)
        return values.clip(*self.limits)


def has_few_strays(out_of_range: np.ndarray) -> bool:
    """Return whether so few rows are out of range that the others can be trusted."""
    return bool(out_of_range.any(1).sum() <= max(1, _STRAY_SHARE * len(out_of_range)))


def infer_format(declared: ScoreFormat, values: np.ndarray) -> ScoreFormat:
    """Complete the format that the config has declared. `values` is [N, columns], NaN for a gap."""
    has_many_columns = values.shape[1] > 1
    # For logits, being log-probabilities matters only in filling the gaps.
    has_gaps = has_many_columns and np.isnan(values).any()
    score_format = replace(declared, knows_no_score=True)
    if (declared.kind != "logits" or has_gaps) and _are_log_probabilities(values):
        kind = "logits" if has_many_columns else declared.kind
        score_format = replace(score_format, kind=kind, logarithms=True)
    elif declared.kind == "answer":
        return replace(score_format, top=_confidence_top(values))
    if score_format.kind == "logits":
        return _with_scale(score_format, score_format.clipped(values))
    return score_format


def _are_log_probabilities(values: np.ndarray) -> bool:
    mostly_negative = (values < 0).sum() > (values > 0).sum()
    return bool(mostly_negative and (values < -ROUNDING).any()) and has_few_strays(
        values > ROUNDING
    )


def _confidence_top(confidence: np.ndarray) -> float:
    """Return the top of the smallest usual scale that holds nearly all confidences."""
    fractions = (confidence > 0) & (confidence < 1)
    if fractions.sum() > (confidence >= 1).sum():
        return 1
    fitting = (x for x in _CONFIDENCE_TOPS if has_few_strays(confidence > x * (1 + ROUNDING)))
    return next(fitting, _CONFIDENCE_TOPS[-1])


def _with_scale(score_format: ScoreFormat, logits: np.ndarray) -> ScoreFormat:
    """Choose the temperature that brings large logits into the range that the calibration covers.

    Infinite logits are put as far out as the finite ones go. Further out, a few mistakes among them
    would flatten the calibration of all rows.
    """
    if logits.shape[1] == 1:
        logits = np.column_stack([logits, np.zeros(len(logits))])
    finite = np.isfinite(logits)
    descending = -np.sort(np.where(finite, -logits, np.nan)[finite.sum(1) > 1], axis=1)
    temperature = 1.0
    widest = 0.0
    if len(descending):
        median, high = np.quantile(descending[:, 0] - descending[:, 1], [0.5, 0.95])
        temperature = max(1.0, float(min(high / _USUAL_MARGIN, median)))
        widest = float(np.nanmax(descending[:, :1] - descending)) / temperature
    margin = min(max(widest, -math.log(LEAST_PROBABILITY)), _WIDEST_MARGIN)
    return replace(score_format, temperature=temperature, infinite_margin=margin * temperature)
