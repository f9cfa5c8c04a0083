"""A model's metrics on one split, beside those of the alternatives to its rejector."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from abstain.decisions import GUARDED
from abstain.decisions.costs import LOSS, Prices
from abstain.decisions.thresholds import best_threshold, best_threshold_by_row
from abstain.losses.confidence import log_odds
from abstain.losses.outcomes import Counts, Curve, EstimatedLabels, Labels
from abstain.losses.rule import Decision, abstains, best_guess, is_guarded, still_guarded

# The three metrics of a decision rule, and what a table calls each.
METRICS = {
    "abstention_loss": LOSS,
    "misclassification_error": "error",
    "rejection_ratio": "rejection",
}
# Those that it also has where an expert takes the deferred samples.
DEFERRAL_METRICS = {
    "system_error": "system error",
    "coverage": "coverage",
    "expert_error": "expert's error",
}


@dataclass(frozen=True)
class Outputs:
    """A model's outputs for each sample of a split.

    With `weights`, those of a PU risk, the targets are not the truth, and figures are estimates.
    With a `posterior`, the true chance of each class, the Bayes risk is known. `repeat` marks the
    samples that are copies of others. Where mistakes differ in price, `answer` is the cheapest
    class, and `amounts` [N, A] holds the columns that the prices go by. `expert` holds the
    answers that deferred samples get, where those may be wrong. `source_row` is each sample's row
    in the data set, where PU data holds a row twice: unlabelled, and as a labelled positive.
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
    expert: Tensor | None = None
    source_row: Tensor | None = None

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
        """Return the risk–coverage curve. Samples of one source row count as an exact tie.

        Rounding may give them different scores. A threshold between the two would keep the
        labelled one's negative weight without the unlabelled one's error, and seem too cheap.
        """
        if self.source_row is None:
            return self.labels.curve(self.guess, self.acceptance)
        _, first, inverse = np.unique(self.source_row, return_index=True, return_inverse=True)
        representative = torch.from_numpy(first[inverse])
        return self.labels.curve(self.guess[representative], self.acceptance[representative])

    def without_copies(self) -> "Outputs":
        return self if self.repeat is None else self.rows(~self.repeat)

    def rows(self, chosen: Any) -> "Outputs":
        return Outputs(**{k: v[chosen] for k, v in vars(self).items() if v is not None})

    def shifted(self, threshold: float | Tensor) -> "Outputs":
        """Return outputs that answer where these are above a threshold, or that of their answer."""
        own = threshold[self.guess] if isinstance(threshold, Tensor) else threshold
        return self.ranked_by(self.acceptance.double() - own)

    def ranked_by(self, acceptance: Tensor) -> "Outputs":
        """Return outputs with another acceptance, which leaves the guard's work as it is."""
        return replace(self, acceptance=still_guarded(acceptance, self.acceptance))

    def guarding(self, unfamiliar: Tensor) -> "Outputs":
        return replace(self, acceptance=self.acceptance.masked_fill(unfamiliar, GUARDED))

    def refusing(self, refused: Tensor | bool) -> "Outputs":
        """Return outputs that abstain on just these samples, or on all or none."""
        return replace(self, acceptance=1 - 2.0 * torch.as_tensor(refused).expand(len(self.target)))

    def paid(self, prices: Prices) -> Tensor:
        """Return what each sample costs, where the labels are exact."""
        return prices.paid(self.target, self.decision(), self.amounts, self.expert)

    def priced_by_row(self, prices: Prices) -> bool:
        """Return whether it takes more than the counts to tell the cost."""
        return bool(prices.costs.mistakes) or self.expert is not None


def rule_metrics(outputs: Outputs, prices: Prices) -> dict[str, Any]:
    """Return the three metrics, as JSON holds them. The loss is the mean cost, in its unit."""
    counts, by_row = outputs.counts(), outputs.priced_by_row(prices)
    loss = outputs.paid(prices).mean() if by_row else counts.abstention_loss(prices.costs)
    error = float(counts.misclassification_error())
    return {
        "abstention_loss": float(loss),
        "misclassification_error": None if math.isnan(error) else error,
        "rejection_ratio": float(counts.rejection_ratio()),
        **_deferral_metrics(outputs),
    }


def _deferral_metrics(outputs: Outputs) -> dict[str, float | None]:
    if outputs.expert is None:
        return {}
    guess, deferred = outputs.decision()
    wrong = (torch.where(deferred, outputs.expert, guess) != outputs.target).double()
    return {
        "system_error": float(wrong.mean()),
        "coverage": float((~deferred).double().mean()),
        "expert_error": float(wrong[deferred].mean()) if deferred.any() else None,
    }


def bayes_metrics(outputs: Outputs, prices: Prices) -> dict[str, float]:
    """Return the cost of the best rule and the model's excess over it, free of label noise."""
    if outputs.posterior is None or outputs.expert is not None:
        return {}
    expected = prices.expected(outputs.posterior.double(), outputs.amounts)
    least, (guess, abstain) = expected.amin(1), outputs.decision()
    own = expected.gather(1, torch.where(abstain, prices.answers, guess)[:, None])[:, 0]
    return {"bayes_risk": float(least.mean()), "excess_risk": float((own - least).mean())}


def cheapest_threshold(val: Outputs, prices: Prices) -> float:
    """Return the threshold on the acceptance at which these outputs cost least. It may be ±∞."""
    if not val.priced_by_row(prices):
        return best_threshold(val.curve(), prices.costs)
    paid = (val.refusing(each).paid(prices) for each in (False, True))
    return best_threshold_by_row(val.acceptance, *paid)


def alternatives(outputs: Outputs, val: Outputs, prices: Prices) -> dict[str, Outputs]:
    """Return the outputs under other rules. The plain threshold is chosen on `val` alone."""
    ours, guide = (replace(x, acceptance=log_odds(x.scores), answer=None) for x in (outputs, val))
    threshold = cheapest_threshold(guide, prices)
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
    deferring = "system_error" in test
    return {
        result["method"]: test,
        "model alone" if deferring else "never abstain": test["never_abstain"],
        "expert alone" if deferring else "always abstain": test["always_abstain"],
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
            **(
                {"unfamiliar": count}
                if (count := int(is_guarded(outputs.acceptance).sum()))
                else {}
            ),
            "estimated": not outputs.labels.exact,
            **bayes_metrics(outputs, prices),
        }

    return {split: metrics(splits[split]) if split in splits else None for split in ("val", "test")}


def notable_samples(outputs: Outputs, most: int = 12) -> tuple[list[int], list[int]]:
    """Return the positions of the most doubtful samples, and of the most confident mistakes."""
    order = outputs.acceptance.argsort(stable=True)
    return order[:most].tolist(), order[outputs.wrong[order]].flip(0)[:most].tolist()
