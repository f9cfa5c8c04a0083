"""Testing a run on labelled rows, under its own rule, a certificate's, or other costs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from abstain.decisions.certificate import Certificate, describe_rule
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.sample import LabelledSample
from abstain.decisions.summary import split_metrics, summarise
from abstain.deploy.certify import PromiseCheck, check_promises
from abstain.deploy.held_out import HeldOutRows
from abstain.runs.run import Run
from abstain.runtime.errors import warn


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


def assess(run: Run, data: HeldOutRows, certificate: Certificate | None) -> Assessment:
    """Compute a run's figures on held-out rows, and check any certificate's promises on them."""
    if data.trained_on:
        warn(
            f"the model has seen {data.trained_on:,} of these samples, which flatters its figures."
        )
    if data.val.expert is not None and data.sample.expert is None:
        warn(f"{data.name} has no expert's answers, so the expert counts as flawless.")
    thresholds = certificate.thresholds(data.classes) if certificate else None
    outcomes = Outcomes.of(data.sample, data.prices, thresholds)
    result = run.result() | summarise({"val": data.val}, data.prices)
    result["test"] = split_metrics(outcomes, data.val)
    promises = []
    if certificate and data.sample.has_true_labels:
        promises = check_promises(certificate, outcomes)
    has_guard = certificate is not None and run.policy().guard is not None
    rule = describe_rule(data.prices.costs, certificate, has_guard)
    return Assessment(result, rule, certificate, promises, outcomes, data.val)
