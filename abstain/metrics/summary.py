"""A model's metrics on one split, beside those of the alternatives to its rejector."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from abstain.decisions.confidence import log_odds
from abstain.decisions.outcomes import Counts, Curve, EstimatedLabels, Labels
from abstain.decisions.rule import Costs, Decision, best_guess, decide
from abstain.decisions.thresholds import best_threshold

LOSS = "L0-1-c"
# The three metrics of a decision rule, and what a table calls each.
METRICS = {
    "abstention_loss": LOSS,
    "misclassification_error": "error",
    "rejection_ratio": "rejection",
}


@dataclass(frozen=True)
class Outputs:
    """A model's outputs for each sample of a split.

    With `weights`, those of a PU risk, the targets are not the truth, and figures are estimates.
    With a `posterior`, the true chance of each class, the Bayes risk is known. `repeat` marks the
    samples that are copies of others.
    """

    index: Tensor
    target: Tensor
    scores: Tensor
    acceptance: Tensor
    weights: Tensor | None = None
    posterior: Tensor | None = None
    repeat: Tensor | None = None

    @property
    def labels(self) -> Labels:
        weights = self.weights
        return Labels(self.target) if weights is None else EstimatedLabels(self.target, weights)

    @property
    def wrong(self) -> Tensor:
        return best_guess(self.scores) != self.target

    def decision(self, threshold: float = 0.0) -> Decision:
        return decide(self.scores, self.acceptance, threshold)

    def counts(self, threshold: float = 0.0) -> Counts:
        return self.labels.count(self.decision(threshold))

    def curve(self) -> Curve:
        return self.labels.curve(best_guess(self.scores), self.acceptance)

    def without_copies(self) -> "Outputs":
        if self.repeat is None:
            return self
        return Outputs(**{k: v[~self.repeat] for k, v in vars(self).items() if v is not None})

    def shifted(self, threshold: float) -> "Outputs":
        """Return outputs whose own rule answers where these are above `threshold`."""
        return replace(self, acceptance=self.acceptance.double() - threshold)


def rule_metrics(counts: Counts, cost: float) -> dict[str, Any]:
    """Return the three metrics, as JSON holds them."""
    error = float(counts.misclassification_error())
    return {
        "abstention_loss": float(counts.abstention_loss(Costs(cost))),
        "misclassification_error": None if math.isnan(error) else error,
        "rejection_ratio": float(counts.rejection_ratio()),
    }


def bayes_metrics(outputs: Outputs, cost: float) -> dict[str, float]:
    """Return the L0-1-c of Chow's rule and the model's excess over it, free of label noise."""
    if outputs.posterior is None:
        return {}
    wrong = 1 - outputs.posterior.double()
    least = wrong.amin(1).clamp(max=cost)
    guess, abstain = outputs.decision()
    answering = wrong.gather(1, guess[:, None])[:, 0]
    excess = Costs(cost).price(answering * ~abstain, abstain.double()) - least
    return {"bayes_risk": float(least.mean()), "excess_risk": float(excess.mean())}


def reported_split(result: dict[str, Any]) -> str:
    """Return "test", or "val" for a run that kept no rows for testing."""
    return "test" if result["test"] else "val"


def compared_rules(result: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return the test metrics of a run's method, and of each alternative rule."""
    test = result[reported_split(result)]
    return {
        result["method"]: test,
        "never abstain": test["never_abstain"],
        "always abstain": test["always_abstain"],
        "best threshold": test["best_threshold"],
    }


def summarise(splits: Mapping[str, Outputs], cost: float) -> dict[str, dict[str, Any] | None]:
    """Return the `val` and `test` parts of result.json. The threshold is chosen on `val` alone."""

    def by_softmax(outputs: Outputs) -> Outputs:
        return replace(outputs, acceptance=log_odds(outputs.scores))

    threshold = best_threshold(by_softmax(splits["val"]).curve(), Costs(cost))
    alternatives = {
        "never_abstain": -math.inf,
        "always_abstain": math.inf,
        "best_threshold": threshold,
    }

    def metrics(outputs: Outputs) -> dict[str, Any]:
        counts, curve, plain = outputs.counts(), outputs.curve(), by_softmax(outputs)
        return {
            **rule_metrics(counts, cost),
            **{name: round(float(number)) for name, number in counts._asdict().items()},
            "aurc": float(curve.aurc()),
            "augrc": float(curve.augrc()),
            **{name: rule_metrics(plain.counts(at), cost) for name, at in alternatives.items()},
            "estimated": not outputs.labels.exact,
            **bayes_metrics(outputs, cost),
        }

    return {split: metrics(splits[split]) if split in splits else None for split in ("val", "test")}


def notable_samples(outputs: Outputs, most: int = 12) -> tuple[list[int], list[int]]:
    """Return the positions of the most doubtful samples, and of the most confident mistakes."""
    order = outputs.acceptance.argsort(stable=True)
    return order[:most].tolist(), order[outputs.wrong[order]].flip(0)[:most].tolist()
