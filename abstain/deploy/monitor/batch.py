"""A batch that the monitor is shown, and the parts of it that are fair samples."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from abstain.decisions.outcomes import Outcomes
from abstain.decisions.sampling import REVIEW, Doubt, doubt_from_reviews, has_few_blanks
from abstain.deploy.cases import last_labelled, occurrences
from abstain.deploy.labelled import ScoredRows
from abstain.deploy.monitor.state import NO_ID, Added, Lacks, State
from abstain.deploy.sampled import SampledRows, labelled_part
from abstain.deploy.segments import segment_hashes
from abstain.deploy.workload import Workload
from abstain.tables.marks import REVIEWED


@dataclass(frozen=True)
class Batch:
    """A file's rows. The masks are over all of them.

    Args:
        outcomes: the decisions of the rule that is watched.
        certificate: the number of that rule's certificate, or 0 for the run's own rule.
        usual: what that rule does on the run's held-out rows.
    """

    rows: ScoredRows
    sampled: SampledRows
    outcomes: Outcomes
    certificate: int
    usual: Workload

    @cached_property
    def originals(self) -> np.ndarray:
        """A mask that leaves out copies. Of the rows with one id, it keeps the last labelled."""
        sample = self.rows.sample
        originals = np.ones(len(sample), bool) if sample.repeat is None else ~sample.repeat
        if self.rows.ids is not None:
            originals[originals] = last_labelled(
                self.rows.ids[originals], sample.labelled[originals]
            )
        return originals

    @cached_property
    def has_only_reviews(self) -> bool:
        """Whether the rows were picked because they went to review, in a file that is no queue.

        If nothing shows that people have had the rows, or nearly all are unfamiliar, it is more
        likely that the data has changed.
        """
        rows = self.rows
        usual = self.usual
        reviewed = self.sampled.reviewed
        has_been_with_people = rows.sample.labelled.any() or REVIEWED in rows.cells
        if rows.queue or self.sampled.is_declared or not (reviewed.all() and has_been_with_people):
            return False
        usually_unfamiliar = usual.unfamiliar / usual.reviewed if usual.reviewed else 0.0
        if self.outcomes.decisions.unfamiliar.mean() > (1 + usually_unfamiliar) / 2:
            return False
        counts = len(reviewed), len(reviewed)
        return bool(doubt_from_reviews(counts, usual.counts(usual.reviewed), rows.name, True))

    @property
    def random(self) -> np.ndarray:
        """A mask of a simple random sample, with or without labels, and with any copies."""
        return self.sampled.sampling.random & (not self.has_only_reviews)

    @property
    def review_counts(self) -> tuple[int, int] | None:
        """The reviews and the rows of the whole batch, if a queue of this rule records them."""
        queue = self.rows.queue
        if queue and queue.was_decided_by(self.certificate):
            return queue.reviews, queue.batch_rows
        return None

    @cached_property
    def fair(self) -> Outcomes:
        """The weighted sample by which the limits are judged."""
        among = self.originals & ~self.rows.trained_on
        sample = self.sampled.sample(self.outcomes.sample, among)
        decisions = self.outcomes.select(among & (self.sampled.weights > 0)).decisions
        return Outcomes(sample, decisions, self.outcomes.prices)

    @property
    def doubt(self) -> Doubt | None:
        """Why the labelled rows of that sample may not speak for the batch."""
        return labelled_part(self.fair.sample, self.rows.name).doubt

    def fair_reviews(self) -> np.ndarray:
        """Return a mask of labelled rows that speak for all that the rule sends to review."""
        doubted = self.outcomes.decisions.abstain & self.originals
        labelled = self.rows.sample.labelled
        queue = self.rows.queue
        if queue and queue.was_decided_by(self.certificate) and queue.has_all_reviews:
            return queue.reviewed & queue.current & self.originals & labelled
        # A file of reviewed and audited rows has all doubted rows only if this rule chose them.
        has_all = not queue and (self.random.all() or self.sampled.reviewed[doubted].all())
        for rows in (doubted & has_all, doubted & self.sampled.sampling.chosen):
            if rows.any() and has_few_blanks(labelled[rows]) and not self.sampled.doubt:
                return rows & labelled
        return np.zeros_like(doubted)

    def whole_size(self) -> float:
        """Estimate the rows of the whole batch, of which the file may hold only a part."""
        if self.rows.queue:
            return self.rows.queue.batch_rows
        random = self.sampled.sampling.random
        reviewed = self.sampled.reviewed
        audited_share = random[reviewed].mean() if reviewed.any() else 1
        return float(random.sum() / audited_share) if audited_share else len(random)

    def add_to(self, state: State, id_column: str | None) -> Added:
        """Add the rows that were all equally likely to get a label."""
        rows = self.rows
        inputs = rows.case_hashes()
        chosen = self._equally_likely(inputs) & self.originals & ~rows.trained_on
        counted = state.counted_earlier(rows.hashes)
        chosen[:counted] = False
        labelled = rows.sample.labelled
        doubt = self.sampled.doubt
        # A whole batch with few labels would only fill the state with cases that never get one.
        is_audit = not self.sampled.sampling.chosen.all()
        is_worth_keeping = is_audit or 2 * labelled[chosen].sum() >= chosen.sum()
        is_fair = is_worth_keeping and (doubt is None or bool(doubt.absent))

        decisions = self.outcomes.decisions
        segment = rows.sample.segment
        least_cost = decisions.abstain * self.outcomes.prices.costs.review
        cases = pd.DataFrame(
            {
                "inputs": inputs,
                "id": NO_ID if rows.ids is None else rows.ids,
                "group": NO_ID if rows.sample.group is None else rows.sample.group,
                "segment": NO_ID if segment is None else segment_hashes(segment),
                "lacks": int(_lacks(doubt)),
                "answer": decisions.answer.astype(np.int64),
                "reviewed": decisions.abstain,
                "target": rows.sample.target,
                "paid": np.where(labelled, self.outcomes.paid(), least_cost),
            }
        )
        added = state.add(cases[chosen], id_column, is_fair)
        return added._replace(known=counted + added.known)

    def _equally_likely(self, inputs: np.ndarray) -> np.ndarray:
        """Return the chosen rows, thinned if some were likelier than others to get a label.

        A row's lot comes from its inputs, so that it is the same in every file.
        """
        chosen = self.sampled.sampling.chosen
        weights = self.sampled.weights
        if not self.sampled.is_declared:
            return chosen
        if not chosen.all():  # an audit
            return chosen & (weights > 0)
        numbered = pd.DataFrame({"inputs": inputs}).assign(copy=occurrences(inputs))
        lots = pd.util.hash_pandas_object(numbered, index=False).to_numpy() / 2**64
        return lots * weights.max() < weights


def _lacks(doubt: Doubt | None) -> Lacks:
    if doubt is None or not doubt.absent:
        return Lacks.NOTHING
    return Lacks.REVIEWS if list(doubt.absent) == [REVIEW] else Lacks.AN_ANSWER
