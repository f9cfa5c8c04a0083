"""The order of a reviewers' queue, and which of its labels are a fair sample when it comes back.

People work from the top, where the most valuable reviews are. So the reviewed rows of an unfinished
queue are no sample of anything. But the audited rows stand in a random order, and any stretch of
that order is a random sample of the batch.

A finished queue counts in full, with weights. Of an unfinished one, the audited rows of the stretch
that people have worked through count. If the labels lie here and there, the whole audit counts,
and each blank is the worst case for a promise. If up to 5% of the audited rows were deleted, the
rest give figures but no certificate. If more were, they give neither.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from abstain.decisions.drift import fisher_p_value
from abstain.decisions.sampling import FEW_BLANKS, Sampling, has_few_blanks

_LEVEL = 0.001  # the chance of finding a stretch among labels that are scattered at random


def queue_order(
    score: np.ndarray, reviewed: np.ndarray, audited: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Return the positions in a batch of the rows for people, in the order in which to do them.

    The reviewed rows come from the least sure on. The audited ones, even those that are also
    reviewed, take random places among them.
    """
    by_score = np.nan_to_num(score, nan=-np.inf).argsort(kind="stable")
    reviews = by_score[(reviewed & ~audited)[by_score]]
    audits = random.permutation(np.flatnonzero(audited))
    order = np.empty(len(reviews) + len(audits), np.int64)
    is_audit = random.permutation(len(order)) < len(audits)
    order[is_audit] = audits
    order[~is_audit] = reviews
    return order


def worked_stretch(done: np.ndarray) -> slice:
    """Return the stretch of the audit that people have worked through.

    Args:
        done: for each audited row, in the queue's order, whether it has come back with a label.

    If the labels do not gather in one stretch, something else has decided which rows got one. The
    whole audit then counts, with its blanks.
    """
    whole = slice(0, len(done))
    if done.all() or not done.any():
        return whole
    reached = int(np.flatnonzero(done)[-1]) + 1
    if has_few_blanks(done[:reached]):
        return slice(0, reached)

    # Find the stretch whose labels exceed their overall share by the most.
    excess = np.append(0, np.cumsum(done - done.mean()))
    stop = int((excess - np.minimum.accumulate(excess)).argmax())
    start = int(excess[:stop].argmin())
    inside = int(done[start:stop].sum())
    outside = int(done.sum()) - inside
    p_value = fisher_p_value((inside, stop - start), (outside, len(done) - stop + start))
    return slice(start, stop) if p_value * len(done) < _LEVEL else whole


@dataclass(frozen=True)
class QueueRows:
    """The rows of one queue that have come back, each once and in any order.

    Args:
        audit_rank: each row's place among the audited rows of the queue, from 1, or 0 for others.
        batch_rows: the size of the batch from which the queue was made.
        reviews, audits: how many rows of that batch went to review, and how many were audited.
        is_declared: whether the user has said that chance decided which audited rows have a label.
    """

    labelled: np.ndarray
    reviewed: np.ndarray
    audit_rank: np.ndarray
    batch_rows: int
    reviews: int
    audits: int
    is_declared: bool = False

    @property
    def has_all_reviews(self) -> bool:
        """Whether every row that went to review is there, with a label."""
        return bool((self.reviewed & self.labelled).sum() == self.reviews)

    @cached_property
    def chosen(self) -> np.ndarray:
        """A mask of the audited rows that count: those of the stretch that people have done."""
        return (self.audit_rank > self._stretch.start) & (self.audit_rank <= self._stretch.stop)

    @property
    def deleted(self) -> int:
        """The number of rows of that stretch that are no longer in the file."""
        return int(self._stretch.stop - self._stretch.start - self.chosen.sum())

    @property
    def is_intact(self) -> bool:
        """Whether too few of them are gone to matter, or chance has decided which are."""
        if self.is_declared and self.chosen.any():
            return True
        return self.deleted <= FEW_BLANKS * (self.chosen.sum() + self.deleted)

    def sampling(self, audit_only: bool) -> Sampling:
        """Return the fair sample, in which the highest weight is 1.

        The reviewed rows join the audit if none of them is missing, unless `audit_only` is set.
        """
        audited = self.audit_rank > 0
        random = audited if audited.sum() == self.audits else self.chosen & self.is_intact
        chosen_answers = self.chosen & ~self.reviewed
        if audit_only or not (self.has_all_reviews and chosen_answers.any()):
            return Sampling(self.chosen.astype(float), random, self.chosen)
        chosen_share = chosen_answers.sum() / (self.batch_rows - self.reviews)
        return Sampling(np.where(self.reviewed, chosen_share, chosen_answers), random, self.chosen)

    @cached_property
    def _stretch(self) -> slice:
        if self.is_declared:
            return slice(0, self.audits)
        ranks = np.arange(1, self.audits + 1)
        return worked_stretch(np.isin(ranks, self.audit_rank[self.labelled]))
