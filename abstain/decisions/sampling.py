"""Working out which of a file's labels speak for all rows, and for how many each one stands.

People label the rows that the model sends to review, which are the doubtful ones, and a random
audit. So a file's labels are often not a fair sample. All arguments here are masks over its rows.

In a whole batch with labels on the reviewed and the audited rows, both kinds count, and each
audited answer stands for the answers that were not audited. Only the audited rows count if over 5%
of the reviewed rows lack a label, or if the file has no other rows than those two kinds.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from abstain.decisions.drift import fisher_p_value
from abstain.decisions.rates import binomial_cdf

REVIEW = -1  # as an action, where any other is the number of the class that is answered
FEW_BLANKS = 0.05  # the share of a sample that may simply lack its label
_LEVEL = 0.001  # below this p-value, something speaks against a fair sample
_MOST_ODDS_RATIO = 2  # of a doubtful row, between a fair sample and the run's held-out rows
COLLECT = (
    "To get a fair sample, run `abstain predict` with --audit, label every row where `abstain` or "
    "`audit` is true, and keep those two columns in the file."
)
DECLARE = "If the labelled rows were chosen at random, say so with --labels random."


class Doubt(NamedTuple):
    """What speaks against taking some labels as a fair sample.

    Args:
        kind: "groups" if it is unknown which rows belong together, "queue" if a queue's own record
            speaks against them, and otherwise "selected".
        reason: a sentence for the user.
        absent: the actions whose rows seem to have been left out, if nothing else is amiss.
    """

    kind: Literal["selected", "groups", "queue"]
    reason: str
    absent: Sequence[int] = ()

    def __str__(self) -> str:
        return f"{self.reason} {COLLECT} {DECLARE}" if self.kind == "selected" else self.reason


@dataclass(frozen=True)
class Sampling:
    """How the rows of a file were chosen from a batch, and chosen for labelling.

    Args:
        weights: how many rows of the batch each row's label stands for, or 0 if for none.
        random: rows that are a simple random sample of the batch, with or without a label.
        chosen: rows that were all equally likely to be chosen for labelling.
    """

    weights: np.ndarray
    random: np.ndarray
    chosen: np.ndarray

    @classmethod
    def of_all(cls, rows: int) -> "Sampling":
        return cls(np.ones(rows), np.ones(rows, bool), np.ones(rows, bool))

    @classmethod
    def of_audit(
        cls,
        labelled: np.ndarray,
        reviewed: np.ndarray,
        audited: np.ndarray,
        audit_share: float | None = None,
    ) -> "Sampling":
        """Return the sampling of a whole batch, or of the part of one that people have labelled.

        The audited rows alone are a fair sample. The other reviewed rows can join them if it is
        known how many rows were answered: from the file itself, or from `audit_share`.
        """
        if not audited.any():
            return cls.of_all(len(labelled))
        answered = ~reviewed
        is_whole = _is_whole_batch(reviewed, audited)
        if is_whole and has_few_blanks(labelled[answered]) and has_few_blanks(labelled[reviewed]):
            return cls.of_all(len(labelled))
        random = np.ones_like(audited) if is_whole else audited
        if is_whole and (audited & answered).any():
            audit_share = float(audited[answered].mean())
        if not (audit_share and has_few_blanks(labelled[reviewed])):
            return cls(audited.astype(float), random, audited)
        return cls(np.where(reviewed, 1.0, audited / audit_share), random, audited)


def has_few_blanks(labelled: np.ndarray) -> bool:
    return bool((~labelled).sum() <= FEW_BLANKS * len(labelled))


def without_stray_blanks(
    weights: np.ndarray, labelled: np.ndarray, action: np.ndarray
) -> np.ndarray:
    """Take rows that lack a label out of the sample, where they are too few to matter.

    The others stay, as rows whose outcome is unknown. Each `action`, which is an answer or a
    review, is judged by itself, because the outcome of one action may never be seen.
    """
    sampled = weights > 0
    few_in_all = has_few_blanks(labelled[sampled])
    weights = weights.copy()
    for each in np.unique(action[sampled & ~labelled]):
        rows = sampled & (action == each)
        p_value = binomial_cdf(labelled[rows].sum(), rows.sum(), 1 - FEW_BLANKS)
        if has_few_blanks(labelled[rows]) or (few_in_all and p_value > _LEVEL):
            weights[rows & ~labelled] = 0
    return weights


def without_random_blanks(
    weights: np.ndarray, labelled: np.ndarray, reviewed: np.ndarray
) -> np.ndarray:
    """Take all rows that lack a label out of the sample, given that chance decided which do.

    If reviewed and answered rows clearly differ in that chance, each kind is weighted by its own.
    """
    strata = [(weights > 0) & rows for rows in (reviewed, ~reviewed)]
    counts = [(int(labelled[rows].sum()), int(rows.sum())) for rows in strata]
    if fisher_p_value(*counts) > _LEVEL:
        return weights * labelled
    weights = weights.copy()
    for rows, (with_label, size) in zip(strata, counts, strict=True):
        if with_label:  # otherwise they stay, as rows whose outcome is unknown
            weights[rows] *= labelled[rows] * size / with_label
    return weights


def lacking_groups(column: str, name: str) -> Doubt:
    return Doubt(
        "groups",
        f"{name} does not show which rows belong together. Add the column {column!r}, filled in "
        "for every row.",
    )


def doubt_from_blanks(labelled: np.ndarray, name: str) -> Doubt | None:
    """Return a doubt unless all rows of this sample have a label."""
    if labelled.all():
        return None
    return Doubt(
        "selected",
        f"{(~labelled).sum():,} of the {len(labelled):,} sampled rows of {name} have no label, and "
        "may differ from those that have one.",
    )


def doubt_from_classes(
    target: np.ndarray, size: int, usual_shares: Sequence[float], name: str
) -> Doubt | None:
    """Return a doubt if the labels are of one class, and too many (`size`) for that to be luck."""
    if not len(target) or (target != target[0]).any():
        return None
    share = usual_shares[target[0]] if target[0] < len(usual_shares) else 0.0
    if share**size > _LEVEL:
        return None
    return Doubt("selected", f"All labels of {name} are of one class.")


def doubt_from_reviews(
    counts: tuple[int, int], usual: tuple[int, int], name: str, audited: bool
) -> Doubt | None:
    """Return a doubt if a sample has far more doubtful rows than are usual.

    Args:
        counts, usual: the doubtful rows and all rows, of the sample and of the run's held-out rows.
        audited: whether the sample is an audit. That may show any change in the data, so it is in
            doubt only if it has no other rows at all.
    """
    doubtful, rows = counts
    usual_doubtful, usual_rows = usual
    odds = doubtful * (usual_rows - usual_doubtful)
    usual_odds = usual_doubtful * (rows - doubtful)
    too_many = doubtful == rows if audited else odds > _MOST_ODDS_RATIO * usual_odds
    if not (rows and usual_rows and too_many) or fisher_p_value(counts, usual) > _LEVEL:
        return None
    return Doubt(
        "selected",
        f"The model doubts {doubtful / rows:.0%} of the sampled rows of {name}, against "
        f"{usual_doubtful / usual_rows:.0%} of the usual rows.",
    )


def doubt_from_absence(
    counts: np.ndarray, usual: np.ndarray, classes: Sequence[str], name: str
) -> Doubt | None:
    """Return a doubt if a sample wholly lacks a common action, such as refusing a loan.

    Args:
        counts, usual: the rows of each action, in the sample and among the run's held-out rows. The
            last action is a review.
    """
    absent = []
    for action in range(REVIEW, len(classes)):
        if usual[action] and not counts[action]:
            p_value = fisher_p_value((0, counts.sum()), (usual[action], usual.sum()))
            if p_value < _LEVEL / len(usual):
                absent.append(action)
    if not absent:
        return None
    action = absent[-1]
    does = "doubts" if action == REVIEW else f"answers {classes[action]!r} on"
    share = usual[action] / usual.sum()
    reason = f"The model {does} {share:.0%} of the usual rows, and none of {name}."
    return Doubt("selected", reason, absent)


def equally_likely(weights: np.ndarray, seed: int = 0) -> np.ndarray:
    """Return a mask that thins weighted rows at random, so that those left need no weights."""
    return np.random.default_rng(seed).random(len(weights)) * weights.max(initial=0) < weights


def _is_whole_batch(reviewed: np.ndarray, audited: np.ndarray) -> bool:
    """Return whether no rows were left out. The audit is then as common in both kinds of row."""
    strata = reviewed, ~reviewed
    counts = [(int(audited[rows].sum()), int(rows.sum())) for rows in strata]
    audited_answers, answers = counts[1]
    return 2 * audited_answers <= answers and fisher_p_value(*counts) > _LEVEL
