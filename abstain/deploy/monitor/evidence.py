"""Testing the limits that a monitor watches, on all cases that it has seen.

The limits are a certificate's promises. Without one, the error among the answers must stay below
its 97.5% bound from the held-out rows. The mean cost must stay below its 99.5% bound, or 1.2 times
its held-out value if that is more. That limit is capped at the price of a review, unless the
held-out cost was higher.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from abstain.decisions.certificate import Limit
from abstain.decisions.drift import Evidence
from abstain.decisions.promises import Promise
from abstain.decisions.sample import UNLABELLED
from abstain.decisions.sampling import REVIEW, without_stray_blanks
from abstain.deploy.model import Model
from abstain.deploy.monitor.baseline import COST_TAIL, ERROR_TAIL, Baseline
from abstain.deploy.monitor.state import NO_ID, Lacks
from abstain.deploy.segments import segment_hashes

DELTA = 0.05  # the chance of ever raising a false alarm on a promise
_TOLERATED_RISE = 1.2  # of the cost
_NAMES = {"max_error": "error", "max_missed": "missed", "max_rejection": "reviews"}


class Totals(NamedTuple):
    """What all cases so far say of one limit.

    Args:
        events, trials: among the cases that have a label, if the limit needs one.
        is_broken: whether the evidence has at some time refuted the limit.
    """

    events: float
    trials: int
    is_broken: bool


@dataclass(frozen=True)
class Watched:
    """An upper limit on a promise's rate, or without a `promise` on the mean cost.

    Args:
        delta: the chance of a false alarm that it may have.
    """

    name: str
    limit: float
    delta: float
    promise: Promise | None

    @classmethod
    def all_of(cls, model: Model, baseline: Baseline) -> list[Self]:
        """Return the certificate's promises, or else a limit on the error; and one on the cost.

        A promise by segment is watched in each, and as a whole, for rows that lack the column.
        """
        limits = []
        segments: list[str | None] = [None]
        delta = DELTA - ERROR_TAIL
        if model.certificate:
            limits = list(model.certificate.limits)
            segments += model.certificate.segments
            delta = DELTA / (len(limits) * len(segments))
        elif baseline.error_bound is not None and baseline.error_bound < 1:
            limits = [Limit("max_error", baseline.error_bound)]
        watched = []
        for limit in limits:
            name = _NAMES[limit.kind] + (f" for {limit.class_name!r}" if limit.class_name else "")
            for segment in segments:
                where = "" if segment is None else f" in {segment!r}"
                promise = Promise.of(limit, model.classes).in_segment(segment)
                watched.append(cls(name + where, limit.limit, delta, promise))
        if baseline.cost is not None and baseline.cost_bound:
            highest = max(baseline.cost_bound, _TOLERATED_RISE * baseline.cost)
            if baseline.cost < model.costs.per_review:
                highest = min(highest, model.costs.per_review)
            watched.append(cls("cost", highest, COST_TAIL, None))
        return watched

    @property
    def segment(self) -> str | None:
        return self.promise.segment if self.promise else None

    @property
    def needs_labels(self) -> bool:
        return self.promise is None or self.promise.kind != "max_rejection"

    def replay(self, cases: pd.DataFrame, earlier: dict[str, Any] | None) -> Totals:
        """Bet against the limit on each batch in turn.

        A case that still lacks its label counts as the best case. So the evidence can only grow
        when labels come, and asking again and again raises no more false alarms.

        Args:
            earlier: the evidence to go on from.
        """
        evidence = Evidence(self.limit)
        earlier_events = earlier_trials = 0
        if earlier:
            evidence = Evidence(
                self.limit, earlier["batches"], earlier["log_wealth"], earlier["peak"]
            )
            earlier_events = earlier["events"]
            earlier_trials = earlier["trials"]
        cases = cases[cases["lacks"] <= self._tolerated_lack]
        if self.segment is not None:
            cases = cases[cases["segment"] == segment_hashes([self.segment])[0]]
        events, trials = self._events_and_trials(cases)
        groups = np.where(cases["group"] == NO_ID, np.arange(len(cases)), cases["group"])
        for rows in self._batches(cases, groups):
            units = pd.factorize(groups[rows])[0]
            largest = np.bincount(units).max(initial=1)
            evidence.add(
                np.bincount(units, events[rows]), np.bincount(units, trials[rows]), largest
            )
        known = (cases["target"] != UNLABELLED).to_numpy() | (not self.needs_labels)
        return Totals(
            earlier_events + float(events[known].sum()),
            earlier_trials + int(trials[known].sum()),
            evidence.refutes(self.delta),
        )

    @property
    def _tolerated_lack(self) -> Lacks:
        if self.promise is None or self.promise.kind != "max_error":
            return Lacks.NOTHING
        return Lacks.REVIEWS if self.promise.label is None else Lacks.AN_ANSWER

    def _events_and_trials(self, cases: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        if self.promise is None:
            return cases["paid"].to_numpy(), np.ones(len(cases))
        answer, target, reviewed = (cases[x].to_numpy() for x in ("answer", "target", "reviewed"))
        return self.promise.masks(answer, target, ~reviewed, at_best=True)

    def _batches(self, cases: pd.DataFrame, groups: np.ndarray) -> Iterator[np.ndarray]:
        """Yield the positions of each batch's cases. A group counts in the batch where it began."""
        labelled = (cases["target"] != UNLABELLED).to_numpy()
        action = np.where(cases["reviewed"], REVIEW, cases["answer"])
        first_batch = cases["batch"].groupby(groups).transform("min").to_numpy()
        for batch in np.unique(first_batch):
            rows = np.flatnonzero(first_batch == batch)
            if self.needs_labels:
                rows = rows[
                    without_stray_blanks(np.ones(len(rows)), labelled[rows], action[rows]) > 0
                ]
            yield rows
