"""Finding the fair sample in a file that has come back with labels."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from abstain.decisions import sampling as rules
from abstain.decisions.certificate import Certificate
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.sample import LabelledSample
from abstain.decisions.sampling import REVIEW, Doubt, Sampling
from abstain.decisions.thresholds import Thresholds
from abstain.deploy.labelled import ScoredRows
from abstain.deploy.workload import Workload
from abstain.runs.run import Run
from abstain.runtime.errors import require
from abstain.tables.marks import AUDIT, REVIEWED, RULE, rule_numbers


@dataclass(frozen=True)
class SampledRows:
    """How the rows of a file were sampled. All arrays have an entry for each row.

    Args:
        reviewed: the rows that went to review, by the file's own column if it has one.
        weights: how many rows each row stands for, or 0 if it is not part of the sample. A row may
            be part of it and have no label.
        doubt: why the rows, or the groups, of the sample may not be what they seem.
        is_declared: whether the user has said that chance decided which rows have a label.
    """

    reviewed: np.ndarray
    sampling: Sampling
    weights: np.ndarray
    doubt: Doubt | None
    is_declared: bool = False

    @classmethod
    def of(
        cls,
        rows: ScoredRows,
        thresholds: Thresholds | None,
        usual: Workload,
        declared_random: bool,
        audited: np.ndarray | None = None,
        audit_share: float | None = None,
        audit_only: bool = False,
        keeps_blanks: bool = False,
    ) -> Self:
        """Work out the sampling from tickets or the columns `abstain` and `audit`, or check it.

        Args:
            thresholds, usual: a rule, and what it does on the run's held-out rows.
            audited, audit_share: what the user has said of an audit that the file does not show.
            audit_only: whether to leave out a queue's reviewed rows, even if it has them all.
            keeps_blanks: whether even a few skipped or deleted rows count, as a promise needs.
        """
        outcomes = rows.outcomes(thresholds)
        labelled = rows.sample.labelled
        reviewed = rows.reviewed(thresholds)
        doubt = rows.sample.doubt
        sampling = Sampling.of_all(len(labelled))
        if rows.queue:
            # An update on the unfinished queue may have taken away its most valuable reviews.
            audit_only = audit_only or bool(rows.trained_on.any())
            sampling, doubt_of_queue = rows.queue.sampling(declared_random, audit_only)
            doubt = doubt or doubt_of_queue
            if keeps_blanks and not declared_random:
                doubt = doubt or rows.queue.doubt_from_any_loss()
        else:
            audited = rows.flags(AUDIT) if audited is None else audited
            if audited is not None:
                sampling = Sampling.of_audit(labelled, reviewed, audited, audit_share)

        if declared_random:
            if sampling.random.all() and not rows.queue:
                sampling = Sampling.of_all(len(labelled))
            weights = rules.without_random_blanks(sampling.weights, labelled, reviewed)
            return cls(reviewed, sampling, weights, doubt, is_declared=True)
        action = np.where(reviewed, REVIEW, outcomes.decisions.answer)
        weights = rules.without_stray_blanks(sampling.weights, labelled, action)
        doubt = doubt or _doubt_from_classes(rows, weights, usual)
        if not rows.queue:  # whose tickets show whether rows were left out
            is_audit = audited is not None and bool(audited.any())
            random = outcomes.select(sampling.random)
            doubt = doubt or _doubt_from_decisions(random, usual, rows.name, is_audit)
        return cls(reviewed, sampling, sampling.weights if keeps_blanks else weights, doubt)

    def sample(
        self, of_all_rows: LabelledSample, among: np.ndarray | bool = True
    ) -> LabelledSample:
        """Return the fair sample, with its weights and any doubt."""
        return replace(of_all_rows.weighted(self.weights * among), doubt=self.doubt)


def parse_labels(labels: str | None) -> bool:
    """Return whether `--labels` declares a fair sample."""
    require(labels in (None, "random"), "--labels", "random", labels)
    return labels == "random"


def labelled_part(sample: LabelledSample, name: str) -> LabelledSample:
    """Return the rows that have a label. They are in doubt if other rows lack one."""
    doubt = sample.doubt or rules.doubt_from_blanks(sample.labelled, name)
    return replace(sample.select(sample.labelled), doubt=doubt)


def without_strays(sample: LabelledSample) -> LabelledSample:
    """Leave out the rows that lack a label, where they are too few to spoil an estimate."""
    decisions = Thresholds().decide(sample.predictions)
    action = np.where(decisions.abstain, REVIEW, decisions.answer)
    return sample.select(
        rules.without_stray_blanks(np.ones(len(sample)), sample.labelled, action) > 0
    )


def recorded_rule(run: Run, rows: ScoredRows) -> int | None:
    """Return the number of the certificate that the column `rule` names, or 0 for the run's own.

    If it names several rules, the latest counts. If it names none of this run's, return None.
    """
    if rows.queue:
        named = rows.queue.certificates
    else:
        named = rule_numbers(rows.cells[RULE]) if RULE in rows.cells else []
    return max({0, *run.certificate_numbers()}.intersection(named), default=None)


def deployed_certificate(run: Run, rows: ScoredRows) -> Certificate | None:
    """Return the certificate whose rule decided on these rows, or None for the run's own rule.

    The column `rule` says which. Otherwise it is the rule that agrees best with the column
    `abstain`, and without that column it is the latest.
    """
    number = recorded_rule(run, rows)
    if number is not None:
        return run.certificate(number) if number else None
    numbers = run.certificate_numbers()
    reviewed = None if rows.queue else rows.flags(REVIEWED)  # an earlier run has made that queue
    if reviewed is None:
        return run.certificate(numbers[-1]) if numbers else None

    def agreement(certificate: Certificate | None) -> int:
        thresholds = certificate.thresholds(rows.prices.classes) if certificate else None
        return int((rows.outcomes(thresholds).decisions.abstain == reviewed).sum())

    return max([*map(run.certificate, reversed(numbers)), None], key=agreement)


def _doubt_from_classes(rows: ScoredRows, weights: np.ndarray, usual: Workload) -> Doubt | None:
    labelled = rows.sample.labelled[weights > 0]
    if usual.true_classes is None or labelled.sum() <= (~labelled).sum():
        return None  # the blanks then speak for themselves
    sample = rows.sample.select((weights > 0) & rows.sample.labelled)
    return rules.doubt_from_classes(
        sample.target, sample.effective_size, usual.true_classes, rows.name
    )


def _doubt_from_decisions(
    random: Outcomes, usual: Workload, name: str, is_audit: bool
) -> Doubt | None:
    workload = Workload.of(random)
    counts = _doubtful_counts(workload)
    doubt = rules.doubt_from_reviews(counts, _doubtful_counts(usual), name, is_audit)
    if doubt:
        return doubt
    classes = random.prices.classes[: random.prices.answers]
    return rules.doubt_from_absence(workload.action_counts(), usual.action_counts(), classes, name)


def _doubtful_counts(workload: Workload) -> tuple[int, int]:
    """Return the number of familiar rows that go to review, and the number of all familiar rows.

    Unfamiliar rows show that the data has changed, and not that doubtful ones were picked out.
    """
    doubtful, _ = workload.counts(workload.reviewed - workload.unfamiliar)
    familiar, _ = workload.counts(1 - workload.unfamiliar)
    return doubtful, familiar
