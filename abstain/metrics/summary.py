"""A model's figures on one split, beside those of the alternatives to its rejector."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from abstain.losses.margins import log_odds
from abstain.metrics.functional import count, curve

METRICS = ("abstention_loss", "misclassification_error", "rejection_ratio")


@dataclass(frozen=True)
class Outputs:
    """What a model made of each sample of a split."""

    index: Tensor
    target: Tensor
    scores: Tensor
    acceptance: Tensor

    @property
    def wrong(self) -> Tensor:
        return self.scores.argmax(1) != self.target


def rule_figures(wrong: Tensor, acceptance: Tensor, cost: float) -> dict[str, Any]:
    """The three metrics, as JSON holds them."""
    counts = count(wrong, acceptance)
    error = float(counts.misclassification_error())
    return {
        "abstention_loss": float(counts.abstention_loss(cost)),
        "misclassification_error": None if math.isnan(error) else error,
        "rejection_ratio": float(counts.rejection_ratio()),
    }


def reported_split(result: dict[str, Any]) -> str:
    """A run that kept no rows for testing reports on its validation rows."""
    return "test" if result["test"] else "val"


def compared_rules(result: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The rows of a run's closing table: the test figures of its method and of each alternative."""
    test = result[reported_split(result)]
    return {
        result["method"]: test,
        "never abstain": test["never_abstain"],
        "always abstain": test["always_abstain"],
        "best threshold": test["best_threshold"],
    }


def best_threshold(wrong: Tensor, confidence: Tensor, cost: float) -> float:
    """The t for which answering where confidence > t costs least, midway between two samples."""
    coverage, risk, levels = curve(wrong, confidence)
    loss = torch.cat([risk.new_tensor([cost]), risk * coverage + cost * (1 - coverage)])
    between = [math.inf, *((levels[:-1] + levels[1:]) / 2).tolist(), -math.inf]
    return float(between[int(loss.argmin())])


def summarise(splits: Mapping[str, Outputs], cost: float) -> dict[str, dict[str, Any] | None]:
    """The `val` and `test` parts of result.json. The threshold is chosen on `val` alone."""
    val = splits["val"]
    threshold = best_threshold(val.wrong, log_odds(val.scores), cost)

    def figures(outputs: Outputs) -> dict[str, Any]:
        wrong, acceptance = outputs.wrong, outputs.acceptance
        ranking = curve(wrong, acceptance)
        alternatives = {
            "never_abstain": torch.ones_like(wrong),
            "always_abstain": torch.zeros_like(wrong),
            "best_threshold": log_odds(outputs.scores) > threshold,
        }
        return {
            **rule_figures(wrong, acceptance, cost),
            **{name: int(number) for name, number in count(wrong, acceptance)._asdict().items()},
            "aurc": float(ranking.aurc()),
            "augrc": float(ranking.augrc()),
            **{name: rule_figures(wrong, rule, cost) for name, rule in alternatives.items()},
        }

    return {"val": figures(val), "test": figures(splits["test"]) if "test" in splits else None}


def telling_samples(outputs: Outputs, most: int = 12) -> tuple[list[int], list[int]]:
    """The positions of the most doubtful samples, and of the most confident mistakes."""
    order = outputs.acceptance.argsort(stable=True)
    return order[:most].tolist(), order[outputs.wrong[order]].flip(0)[:most].tolist()
