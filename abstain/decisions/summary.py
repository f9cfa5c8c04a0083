"""A model's metrics on each split, beside those of the simpler rules that it should beat."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from abstain.decisions.costs import LOSS, Prices
from abstain.decisions.outcomes import Outcomes, cheapest_threshold, risk_coverage
from abstain.decisions.predictions import Predictions, top_log_odds
from abstain.decisions.sample import LabelledSample
from abstain.decisions.thresholds import Thresholds

# The three metrics of a decision rule, and what a table calls each.
METRICS = {
    "abstention_loss": LOSS,
    "misclassification_error": "error",
    "rejection_ratio": "rejection",
}
# The further metrics of a rule that defers to an expert.
DEFERRAL_METRICS = {
    "system_error": "system error",
    "coverage": "coverage",
    "expert_error": "expert's error",
}


def alternatives(outcomes: Outcomes, val: LabelledSample) -> dict[str, Outcomes]:
    """Return the outcomes of never abstaining, always abstaining, and the best plain threshold.

    That threshold is on the softmax confidence, and is chosen on `val` alone.
    """
    prices = outcomes.prices
    threshold = cheapest_threshold(_ranked_by_softmax(val, prices), prices)
    plain = Outcomes.of(_ranked_by_softmax(outcomes.sample, prices), prices, Thresholds(threshold))
    without_calls = replace(outcomes, sample=outcomes.sample.with_predictions(fees=None))
    return {
        "never_abstain": outcomes.reviewing(False),
        "always_abstain": without_calls.reviewing(True),
        "best_threshold": plain,
    }


def split_metrics(outcomes: Outcomes, val: LabelledSample) -> dict[str, Any]:
    """Return all that result.json says about one split."""
    sample = outcomes.sample
    curve = risk_coverage(sample)
    metrics = outcomes.metrics()
    metrics |= {name: round(count) for name, count in outcomes.tally._asdict().items()}
    metrics |= {"aurc": curve.aurc(), "augrc": curve.augrc()}
    metrics |= {name: other.metrics() for name, other in alternatives(outcomes, val).items()}
    if sample.predictions.unfamiliar.any():
        metrics["unfamiliar"] = int(sample.predictions.unfamiliar.sum())
    metrics["estimated"] = not sample.has_true_labels
    return metrics | _bayes_metrics(outcomes)


def summarise(
    splits: Mapping[str, LabelledSample], prices: Prices
) -> dict[str, dict[str, Any] | None]:
    """Return the `val` and `test` parts of result.json. `test` is None without that split."""
    summary: dict[str, dict[str, Any] | None] = {"val": None, "test": None}
    for name, sample in splits.items():
        summary[name] = split_metrics(Outcomes.of(sample, prices), splits["val"])
    return summary


def reported_split(result: dict[str, Any]) -> str:
    """Return "test", or "val" for a run that kept no rows for testing."""
    return "test" if result["test"] else "val"


def subject_of(result: dict[str, Any]) -> str:
    """Return the word for what a run has made: "chain" for a chain of models, or else "model"."""
    return "chain" if "stages" in result.get("answers", {}) else "model"


def compared_rules(result: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the test metrics of a run's method, and of each alternative rule."""
    test = result[reported_split(result)]
    deferring = "system_error" in test
    name = f"this {subject_of(result)}" if "answers" in result else result["method"]
    return {
        name: test,
        "model alone" if deferring else "never abstain": test["never_abstain"],
        "expert alone" if deferring else "always abstain": test["always_abstain"],
        "best threshold": test["best_threshold"],
    }


def notable_samples(sample: LabelledSample, count: int = 12) -> tuple[list[int], list[int]]:
    """Return the positions of the most doubtful rows, and of the most confident mistakes."""
    least_sure_first = sample.predictions.ranking.argsort(kind="stable")
    mistakes = least_sure_first[sample.wrong[least_sure_first]]
    return least_sure_first[:count].tolist(), mistakes[::-1][:count].tolist()


def _ranked_by_softmax(sample: LabelledSample, prices: Prices) -> LabelledSample:
    if prices.are_grades:  # an answer cannot be turned into another
        return sample
    logits = sample.predictions.logits
    amounts = sample.predictions.amounts
    plain = Predictions.from_logits(logits, top_log_odds(logits), amounts=amounts)
    return sample.with_predictions(plain)


def _bayes_metrics(outcomes: Outcomes) -> dict[str, float]:
    """Return the least possible cost and the model's excess over it, if the posterior is known."""
    sample = outcomes.sample
    if sample.posterior is None or sample.expert is not None:
        return {}
    posterior = sample.posterior.astype(np.float64)
    expected = outcomes.prices.expected(posterior, sample.predictions.amounts)
    least = expected.min(1)
    chosen = expected[np.arange(len(sample)), outcomes.decisions.prediction]
    return {"bayes_risk": float(least.mean()), "excess_risk": float((chosen - least).mean())}
