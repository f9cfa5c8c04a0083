"""Testing a run on labelled rows, under its own rule, a certificate's, or other costs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from abstain.decisions.certificate import OUTDATED, Certificate, Limit, describe_rule
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.promises import Promise, in_each_segment
from abstain.decisions.rates import Share
from abstain.decisions.sample import LabelledSample
from abstain.decisions.segments import segment_figures
from abstain.decisions.summary import split_metrics, subject_of, summarise
from abstain.deploy.held_out import HeldOutRows
from abstain.deploy.sampled import labelled_part
from abstain.deploy.segments import (
    NO_TRUE_LABELS,
    describe_uncovered,
    min_rows_of,
    without_rare_segments,
)
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, warn

_BROKEN_LEVEL = 0.05  # for all of a certificate's promises together

Verdict = Literal["kept", "over", "broken", "unknown"]


@dataclass(frozen=True)
class PromiseCheck:
    """How one promise fares on a sample.

    Args:
        share: the rate among the labelled rows, or None if the promise speaks of none of them.
        verdict: "over" means beyond its limit, but perhaps by chance. It is "unknown" if the sample
            may not be fair, or if the labels that it lacks could decide either way.
        segment: the segment in which it is judged, or None for all rows.
    """

    limit: Limit
    share: Share | None
    verdict: Verdict
    segment: str | None = None


@dataclass(frozen=True)
class Assessment:
    """What `abstain.test` returns.

    Args:
        result: like the run's result.json, with the new figures under "test".
        rule: the rule that was applied, in words.
        promises: how each promise of an applied certificate has fared.
        outcomes, val: the decisions and the validation rows behind the figures. They are None where
            the run's own data was read again.
        by, segments: a column, and the figures of each of its segments.
    """

    result: dict[str, Any]
    rule: str
    certificate: Certificate | None = None
    promises: Sequence[PromiseCheck] = ()
    outcomes: Outcomes | None = None
    val: LabelledSample | None = None
    by: str | None = None
    segments: Sequence[dict[str, Any]] = ()

    @property
    def is_broken(self) -> bool:
        """Whether the samples show, beyond chance, that a promise does not hold."""
        return any(check.verdict == "broken" for check in self.promises)


def assess(
    run: Run, data: HeldOutRows, certificate: Certificate | None, by: str | None = None
) -> Assessment:
    """Compute a run's figures on held-out rows, and check any certificate's promises on them.

    Args:
        by: one of the data's `columns`, whose segments to show. By default the certificate's.
    """
    if by and not data.sample.has_true_labels:
        raise InputError(NO_TRUE_LABELS)
    if data.trained_on.any():
        warn(
            f"the run has seen {data.trained_on.sum():,} of these samples, which flatters its "
            "figures."
        )
    if data.val.expert is not None and data.sample.expert is None:
        warn(f"{data.name} has no expert's answers, so the expert counts as flawless.")
    if certificate and certificate.outdated:
        warn(OUTDATED)
    thresholds = certificate.thresholds(data.classes) if certificate else None
    outcomes = Outcomes.of(data.labelled(), data.prices, thresholds)
    result = run.result() | summarise({"val": data.val}, data.prices)
    result["test"] = split_metrics(outcomes, data.val)
    promises = []
    if certificate and data.sample.has_true_labels:
        promises = _check_all(certificate, data)
        if not by and certificate.by in data.columns:
            by = certificate.by
    segments = []
    if by:
        in_segments = Outcomes.of(data.in_segments(by), data.prices, thresholds)
        segments = segment_figures(without_rare_segments(in_segments, min_rows_of(run)))
    has_guard = certificate is not None and run.policy().guard is not None
    rule = describe_rule(data.prices.costs, certificate, has_guard, subject_of(result))
    return Assessment(result, rule, certificate, promises, outcomes, data.val, by, segments)


def _check_all(certificate: Certificate, data: HeldOutRows) -> list[PromiseCheck]:
    """Judge each promise, in each of the certificate's segments if the rows show those."""
    sample = data.sample
    segments: Sequence[str] = ()
    if certificate.by:
        if certificate.by in data.columns:
            segments = certificate.segments
            sample = data.in_segments(certificate.by, segments)
        for sentence in describe_uncovered(certificate, sample.segment, data.name):
            warn(sentence)
    thresholds = certificate.thresholds(data.classes)
    of_all_rows = Outcomes.of(sample, data.prices, thresholds)
    labelled = Outcomes.of(labelled_part(sample, data.name), data.prices, thresholds)
    level = _BROKEN_LEVEL / (len(certificate.limits) * max(1, len(segments)))
    return [
        _check(limit, promise, of_all_rows, labelled, level)
        for limit in certificate.limits
        for promise in in_each_segment([Promise.of(limit, data.classes)], segments)
    ]


def _check(
    limit: Limit, promise: Promise, of_all_rows: Outcomes, labelled: Outcomes, level: float
) -> PromiseCheck:
    """Judge a promise. It is kept if it holds at the worst, and broken if it fails at the best."""
    sample = of_all_rows.sample
    answered = ~of_all_rows.decisions.abstain
    worst = promise.rate(sample, answered)
    best = promise.rate(sample, answered, at_best=True)
    verdict: Verdict
    if worst.estimate is None or (sample.doubt and not promise.survives(sample.doubt)):
        verdict = "unknown"
    elif worst.estimate <= limit.limit:
        verdict = "kept"
    elif best.p_value_above(limit.limit) <= level:
        verdict = "broken"
    elif (best.estimate or 0) > limit.limit:
        verdict = "over"
    else:
        verdict = "unknown"
    shown = (of_all_rows if limit.kind == "max_rejection" else labelled).without_copies()
    decisions = shown.decisions
    events, trials = promise.masks(decisions.answer, shown.sample.target, ~decisions.abstain)
    share = shown.sample.share(events, trials & shown.sample.in_segment(promise.segment))
    return PromiseCheck(limit, share, verdict, promise.segment)
