"""Warning of another model's scores that contradict the labels, as swapped columns do."""

import math

import numpy as np
import pandas as pd

from abstain.decisions.predictions import Predictions
from abstain.runtime.errors import warn
from abstain.tables.scores import ScoresTable

_LEAST_Z = 4  # standard errors, so that chance almost never gives a warning
_MOST_VALUES = 2**22  # a larger table is thinned to this many scores


def warn_of_wrong_order(table: ScoresTable, predictions: Predictions) -> None:
    """Warn if a class's score is highest for another class, or confidence is highest on mistakes.

    The columns are not put right, since the model's own answers must not depend on the labels.
    """
    rows = np.flatnonzero(~predictions.unfamiliar)
    rows = rows[:: math.ceil(predictions.logits.size / _MOST_VALUES)]
    targets = table.targets[rows]
    classes = table.schema.classes
    names = [column["name"] for column in table.schema.columns or []]
    if predictions.given_answer is None:
        scores = predictions.logits[rows]
    else:
        scores = table.features[rows, :-1]
        is_wrong = predictions.given_answer[rows] != targets
        if _rivals(table.features[rows, -1:], is_wrong.astype(int)):
            warn(
                f"{names[1]!r} is higher where {names[0]!r} is wrong than where it is right. If "
                "that column is an uncertainty, turn it into a confidence."
            )
    rivals = _rivals(scores, targets)
    if not rivals:
        return
    own, rival = next(iter(rivals.items()))
    if predictions.given_answer is not None:
        problem = f"{names[0]!r} says {classes[own]!r} more often"
        advice = "Check that its answers are named as the labels are."
    elif len(names) == 1:
        problem = f"the column {names[0]!r} favours {classes[own]!r} more"
        advice = "If it is the score of the other class, say so with --data.positive."
    else:
        problem = f"the column {names[own]!r} is higher"
        advice = "The columns may be swapped, or hold distances or losses. Check their names."
    warn(f"{problem} in the rows of {classes[rival]!r} than in those of {classes[own]!r}. {advice}")


def _rivals(scores: np.ndarray, targets: np.ndarray) -> dict[int, int]:
    """Map each column k to a class in whose rows it ranks clearly higher than in those of class k.

    A column with no such class is left out.
    """
    by_class = pd.DataFrame(scores).rank(pct=True).groupby(targets)
    mean_ranks = by_class.mean()
    sizes = by_class.size()
    rivals = {}
    for own in mean_ranks.index.intersection(mean_ranks.columns):
        standard_errors = ((1 / sizes + 1 / sizes[own]) / 12) ** 0.5  # of uniform ranks
        z_scores = (mean_ranks[own] - mean_ranks[own][own]) / standard_errors
        if z_scores.max() > _LEAST_Z:
            rivals[int(own)] = int(z_scores.idxmax())
    return rivals
