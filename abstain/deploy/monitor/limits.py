"""Judging the limits that a monitor watches, and saying how many labels would tell."""

import math
from dataclasses import dataclass
from pathlib import Path

from abstain.decisions.cost_intervals import cost_rate
from abstain.decisions.rates import Rate
from abstain.deploy.monitor.batch import Batch
from abstain.deploy.monitor.changes import Comparison
from abstain.deploy.monitor.evidence import Totals, Watched
from abstain.deploy.monitor.findings import TOO_FEW, Check
from abstain.deploy.monitor.state import State
from abstain.runtime.messages import round_up

_CLEARLY_OVER = 1.5  # "ok" means that the batch's labels rule out this multiple of the limit
_OK_LEVEL = 0.05


@dataclass(frozen=True)
class LimitChecks:
    """Adds a check for each limit to the findings of a `comparison`."""

    batch: Batch
    comparison: Comparison

    def add(self, watched: list[Watched], state: State, path: Path) -> None:
        findings = self.comparison.findings
        earlier = dict(enumerate(state.earlier["evidence"] if state.earlier else []))
        unclear = []
        # A limit on reviews is also tested on this batch alone, once for each of its segments.
        level = self.comparison.level / max(1, sum(not each.needs_labels for each in watched))
        for number, each in enumerate(watched):
            totals = each.replay(state.cases, earlier.get(number) if each.promise else None)
            check = self._check(each, totals, level)
            findings.checks.append(check)
            if check.status == TOO_FEW:
                unclear.append(each)
        if unclear:
            findings.notes.append(self._advice(unclear))
        if watched:
            findings.notes.append(
                "In the lines that give a number of rows, 'expected' is an upper limit. It is "
                f"tested on all labels so far, which are kept in {path}. An alarm on a limit stays "
                "until you certify again or delete that file."
            )

    def _check(self, watched: Watched, totals: Totals, level: float) -> Check:
        limit = watched.limit
        rate = self._rate(watched)
        found = totals.events / totals.trials if totals.trials else None
        rows = totals.trials
        is_broken = totals.is_broken
        if rate and not watched.needs_labels and not is_broken:  # an unlabelled batch counts too
            is_broken = rate.p_value_above(limit) < level
            if is_broken or found is None:
                found = rate.estimate
                rows = int(self.comparison.outcomes.sample.in_segment(watched.segment).sum())

        if is_broken:
            status = "alarm"
        elif rate is None or rate.p_value_below(_clearly_over(limit, rate.highest)) > _OK_LEVEL:
            status = TOO_FEW
        else:
            status = "may be chance" if max(found or 0, rate.estimate or 0) > limit else "ok"
        name = f"{watched.name}, on {rows:,} rows"
        if watched.promise:
            return Check("promise", name, limit, found, status)
        measure = "share" if self.comparison.model.costs.is_plain else "mean"
        return Check("cost", name, limit, found, status, measure=measure)

    def _rate(self, watched: Watched) -> Rate | None:
        """Return the rate in this batch, at the worst for any blanks, or None if it cannot say."""
        promise = watched.promise
        outcomes = self.batch.fair if watched.needs_labels else self.comparison.outcomes
        doubt = self.batch.sampled.doubt
        if not len(outcomes.sample) or (doubt and not (promise and promise.survives(doubt))):
            return None
        if promise:
            return promise.rate(outcomes.sample, ~outcomes.decisions.abstain)
        return cost_rate(outcomes, self._stake(watched)) if outcomes.sample.labelled.all() else None

    def _stake(self, watched: Watched) -> float:
        return max(self.comparison.baseline.stake, _CLEARLY_OVER * watched.limit)

    def _advice(self, unclear: list[Watched]) -> str:
        batch = self.batch
        if not batch.rows.sample.labelled.any():
            opening = "This batch has no labels."
        elif batch.doubt:
            return str(batch.doubt)
        else:
            opening = (
                f"This batch's labels are too few to show that the true value is below "
                f"{_CLEARLY_OVER:g} times the limit."
            )
        fair = batch.fair.sample
        present = [x for x in unclear if x.segment is None or fair.in_segment(x.segment).any()]
        if not present:
            return "This batch has no sampled row of some of the certificate's segments."
        needed = max(self._rows_to_tell(x) / self._share_of_rows(x.segment) for x in present)
        percent = math.ceil(100 * needed / batch.whole_size())
        takes = f"It takes about {round_up(needed):,} labelled rows to tell"
        if percent > 100:
            return f"{opening} {takes}, so give several batches in one file."
        return f"{opening} {takes}. In a batch of this size, that is `predict --audit {percent}%`."

    def _share_of_rows(self, segment: str | None) -> float:
        if segment is None:
            return 1.0
        fair = self.batch.fair.sample
        return float((fair.row_weights * fair.in_segment(segment)).mean())

    def _rows_to_tell(self, watched: Watched) -> float:
        """Return how many random rows it takes, for a rate at the limit to be "ok" 4 times in 5."""
        promise = watched.promise
        usual = self.comparison.baseline.workload
        if promise is None:  # count the cost as that of rare mistakes at the highest price
            return _trials_to_tell(watched.limit / self._stake(watched))
        trials_per_row = 1.0
        if promise.kind == "max_missed" and usual.true_classes:
            trials_per_row = usual.true_classes[promise.label or 0]
        elif promise.kind == "max_error" and promise.label is None:
            trials_per_row = 1 - usual.reviewed
        elif promise.kind == "max_error" and promise.label is not None:
            trials_per_row = usual.answers[promise.label]
        return _trials_to_tell(watched.limit) / max(trials_per_row, 1 / usual.size)


def _clearly_over(limit: float, highest: float) -> float:
    return min(_CLEARLY_OVER * limit, (limit + highest) / 2)


def _trials_to_tell(limit: float) -> float:
    """Return the sample size of a one-sided binomial test, by the normal approximation."""
    over = _clearly_over(limit, 1)
    spread = 1.65 * math.sqrt(over * (1 - over)) + 0.85 * math.sqrt(limit * (1 - limit))
    return (spread / (over - limit)) ** 2 + 1 / (over - limit)
