"""Testing a run on labelled rows, under its own rule, a certificate's, or other costs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from abstain.decisions.certificate import OUTDATED, Certificate, Limit, describe_rule
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.promises import Promise
from abstain.decisions.rates import Share
from abstain.decisions.sample import LabelledSample
from abstain.decisions.summary import split_metrics, summarise
from abstain.deploy.held_out import HeldOutRows
from abstain.runs.run import Run
from abstain.runtime.errors import warn

_BROKEN_LEVEL = 0.05  # for all of a certificate's promises together

Verdict = Literal["kept", "over", "broken", "unknown"]


@dataclass(frozen=True)
class PromiseCheck:
    """How one promise fares on a sample.

    Args:
        share: the rate among the labelled rows, or None if the promise speaks of none of them.
        verdict: "over" means beyond its limit, but perhaps by chance. It is "unknown" if the sample
            may not be fair, or if the labels that it lacks could decide either way.
    """

    limit: Limit
    share: Share | None
    verdict: Verdict


@dataclass(frozen=True)
class Assessment:
    """What `abstain.test` returns.

    Args:
        result: like the run's result.json, with the new figures under "test".
        rule: the rule that was applied, in words.
        promises: how each promise of an applied certificate has fared.
        outcomes, val: the decisions and the validation rows behind the figures. They are None where
            the run's own data was read again.
    """

    result: dict[str, Any]
    rule: str
    certificate: Certificate | None = None
    promises: Sequence[PromiseCheck] = ()
    outcomes: Outcomes | None = None
    val: LabelledSample | None = None

    @property
    def is_broken(self) -> bool:
        """Whether the samples show, beyond chance, that a promise does not hold."""
        return any(check.verdict == "broken" for check in self.promises)


def assess(run: Run, data: HeldOutRows, certificate: Certificate | None) -> Assessment:
    """Compute a run's figures on held-out rows, and check any certificate's promises on them."""
    if data.trained_on.any():
        warn(
            f"the model has seen {data.trained_on.sum():,} of these samples, which flatters its "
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
        level = _BROKEN_LEVEL / len(certificate.limits)
        of_all_rows = Outcomes.of(data.sample, data.prices, thresholds)
        promises = [_check(limit, of_all_rows, outcomes, level) for limit in certificate.limits]
    has_guard = certificate is not None and run.policy().guard is not None
    rule = describe_rule(data.prices.costs, certificate, has_guard)
    return Assessment(result, rule, certificate, promises, outcomes, data.val)


def _check(limit: Limit, of_all_rows: Outcomes, labelled: Outcomes, level: float) -> PromiseCheck:
    """Judge a promise. It is kept if it holds at the worst, and broken if it fails at the best."""
    promise = Promise.of(limit, of_all_rows.prices.classes)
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
    masks = promise.masks(shown.decisions.answer, shown.sample.target, ~shown.decisions.abstain)
    return PromiseCheck(limit, shown.sample.share(*masks), verdict)
