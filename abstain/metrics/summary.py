"""A model's metrics on one split, beside those of the alternatives to its rejector."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from abstain.decisions.confidence import log_odds
from abstain.decisions.costs import LOSS, Prices
from abstain.decisions.outcomes import Counts, Curve, EstimatedLabels, Labels
from abstain.decisions.rule import Decision, abstains, best_guess
from abstain.decisions.thresholds import best_threshold, best_threshold_by_row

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
    samples that are copies of others. Where mistakes differ in price, `answer` is the cheapest
    class, and `amounts` [N, A] holds the columns that the prices go by.
    """

    index: Tensor
    target: Tensor
    scores: Tensor
    acceptance: Tensor
    weights: Tensor | None = None
    posterior: Tensor | None = None
    repeat: Tensor | None = None
    answer: Tensor | None = None
    amounts: Tensor | None = None

    @property
    def labels(self) -> Labels:
        weights = self.weights
        return Labels(self.target) if weights is None else EstimatedLabels(self.target, weights)

    @property
    def guess(self) -> Tensor:
        """The class that each sample gets, unless the model abstains."""
        return best_guess(self.scores) if self.answer is None else self.answer

    @property
    def wrong(self) -> Tensor:
        return self.guess != self.target

    def decision(self, threshold: float = 0.0) -> Decision:
        return Decision(self.guess, abstains(self.acceptance, threshold))

    def counts(self, threshold: float = 0.0) -> Counts:
        return self.labels.count(self.decision(threshold))

    def curve(self) -> Curve:
        return self.labels.curve(self.guess, self.acceptance)

    def without_copies(self) -> "Outputs":
        if self.repeat is None:
            return self
        return Outputs(**{k: v[~self.repeat] for k, v in vars(self).items() if v is not None})

    def shifted(self, threshold: float | Tensor) -> "Outputs":
        """Return outputs that answer where these are above a threshold, or that of their answer."""
        own = threshold[self.guess] if isinstance(threshold, Tensor) else threshold
        return replace(self, acceptance=self.acceptance.double() - own)

    def refusing(self, refused: Tensor | bool) -> "Outputs":
        """Return outputs that abstain on just these samples, or on all or none."""
        return replace(self, acceptance=1 - 2.0 * torch.as_tensor(refused).expand(len(self.target)))

    def paid(self, prices: Prices) -> Tensor:
        """Return what each sample costs, where the labels are exact."""
        return prices.paid(self.target, self.decision(), self.amounts)


def rule_metrics(outputs: Outputs, prices: Prices) -> dict[str, Any]:
    """Return the three metrics, as JSON holds them. The loss is the mean cost, in its unit."""
    counts, costs = outputs.counts(), prices.costs
    loss = outputs.paid(prices).mean() if costs.mistakes else counts.abstention_loss(costs)
    error = float(counts.misclassification_error())
    return {
        "abstention_loss": float(loss),
        "misclassification_error": None if math.isnan(error) else error,
        "rejection_ratio": float(counts.rejection_ratio()),
    }


def bayes_metrics(outputs: Outputs, prices: Prices) -> dict[str, float]:
    """Return the cost of the best rule and the model's excess over it, free of label noise."""
    if outputs.posterior is None:
        return {}
    expected = prices.expected(outputs.posterior.double(), outputs.amounts)
    least, (guess, abstain) = expected.amin(1), outputs.decision()
    own = expected.gather(1, torch.where(abstain, prices.answers, guess)[:, None])[:, 0]
    return {"bayes_risk": float(least.mean()), "excess_risk": float((own - least).mean())}


def alternatives(outputs: Outputs, val: Outputs, prices: Prices) -> dict[str, Outputs]:
    """Return the outputs under other rules. The plain threshold is chosen on `val` alone."""
    ours, guide = (replace(x, acceptance=log_odds(x.scores), answer=None) for x in (outputs, val))
    if prices.costs.mistakes:
        paid = (guide.refusing(each).paid(prices) for each in (False, True))
        threshold = best_threshold_by_row(guide.acceptance, *paid)
    else:
        threshold = best_threshold(guide.curve(), prices.costs)
    return {
        "never_abstain": outputs.refusing(False),
        "always_abstain": outputs.refusing(True),
        "best_threshold": ours.refusing(ours.decision(threshold).abstain),
    }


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


def summarise(splits: Mapping[str, Outputs], prices: Prices) -> dict[str, dict[str, Any] | None]:
    """Return the `val` and `test` parts of result.json."""

    def metrics(outputs: Outputs) -> dict[str, Any]:
        curve, others = outputs.curve(), alternatives(outputs, splits["val"], prices)
        return {
            **rule_metrics(outputs, prices),
            **{name: round(float(number)) for name, number in outputs.counts()._asdict().items()},
            "aurc": float(curve.aurc()),
            "augrc": float(curve.augrc()),
            **{name: rule_metrics(each, prices) for name, each in others.items()},
            "estimated": not outputs.labels.exact,
            **bayes_metrics(outputs, prices),
        }

    return {split: metrics(splits[split]) if split in splits else None for split in ("val", "test")}


def notable_samples(outputs: Outputs, most: int = 12) -> tuple[list[int], list[int]]:
    """Return the positions of the most doubtful samples, and of the most confident mistakes."""
    order = outputs.acceptance.argsort(stable=True)
    return order[:most].tolist(), order[outputs.wrong[order]].flip(0)[:most].tolist()
