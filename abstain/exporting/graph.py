"""A model as one torch module that can be traced. Tests hold it equal to `Policy.decide`."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.decisions.costs import TIE_BREAK
from abstain.decisions.guard import CLIP, Guard
from abstain.decisions.policy import Policy
from abstain.decisions.predictions import UNCALIBRATED_DECIMALS, UNFAMILIAR_SCORE
from abstain.deploy.run_model import RunModel
from abstain.deploy.scorers import LEAST_PROBABILITY, ColumnScorer
from abstain.losses.confidence import log_odds
from abstain.networks.calibration import CalibrationLayer
from abstain.scoring.scorer import TorchScorer


class ModelGraph(nn.Module):
    """Maps encoded inputs to the outputs of `predict --details`, by name."""

    def __init__(self, model: RunModel) -> None:
        super().__init__()
        scorer = model.scorer
        self.scorer: nn.Module
        if isinstance(scorer, TorchScorer):
            self.scorer = _NetworkGraph(scorer)
        else:
            assert isinstance(scorer, ColumnScorer)
            self.scorer = _ColumnGraph(scorer)
        self.policy = PolicyGraph(model.policy)

    def forward(self, inputs: Tensor, amounts: Tensor | None = None) -> dict[str, Tensor]:
        outputs: dict[str, Tensor] = self.policy(*self.scorer(inputs), amounts)
        return outputs


class PolicyGraph(nn.Module):
    """Computes what `Policy.decide` does with `details`."""

    thresholds: Tensor
    price_table: Tensor

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self.policy = policy
        self.calibration = CalibrationLayer(policy.calibration) if policy.calibration else None
        self.guard = _GuardGraph(policy.guard) if policy.guard else None
        answers = np.arange(policy.prices.answers)
        self.register_buffer("thresholds", torch.tensor(policy.thresholds.for_answers(answers)))
        if policy.rule == "expected_cost" or policy.costs.mistakes:
            self.register_buffer("price_table", torch.tensor(policy.prices.table))

    def forward(
        self,
        logits: Tensor,
        confidence: Tensor,
        log_probabilities: Tensor | None,
        features: Tensor | None,
        amounts: Tensor | None,
    ) -> dict[str, Tensor]:
        policy = self.policy
        uncalibrated = logits
        if policy.rule != "confidence":
            assert log_probabilities is not None
            logits = self.calibration(log_probabilities) if self.calibration else log_probabilities
            log_probabilities = logits
        if policy.thresholds.uncalibrated:
            logits = uncalibrated
        best_guess = logits.argmax(1)
        answer = best_guess
        if policy.thresholds.uncalibrated:
            scale = 10**UNCALIBRATED_DECIMALS
            score = (scale * log_odds(logits)).round() / scale
        elif policy.rule == "confidence":
            score = confidence.double() - policy.offset
        elif policy.rule == "probability":
            score = log_odds(logits) + policy.cost_log_odds
        else:
            answer, score = self._cheapest(logits.double().softmax(1), amounts)

        abstain = ~(score > self.thresholds[answer])
        if self.guard is not None:
            unfamiliar = self.guard(features)
            abstain = abstain | unfamiliar
            score = score.masked_fill(unfamiliar, UNFAMILIAR_SCORE)
        outputs = {
            "prediction": torch.where(abstain, -1, answer),
            "abstain": abstain,
            "score": score,
            "best_guess": best_guess,
            "answer": answer + 0,  # two outputs cannot be the same tensor
            "runner_up": logits.scatter(1, best_guess[:, None], -torch.inf).argmax(1),
        }
        if log_probabilities is None:
            return outputs
        return outputs | self._costs(log_probabilities.double().softmax(1), answer, amounts)

    def _cheapest(self, probabilities: Tensor, amounts: Tensor | None) -> tuple[Tensor, Tensor]:
        expected = self._expected(probabilities, amounts)
        answer_costs = expected[:, :-1]
        answer = (answer_costs - TIE_BREAK * probabilities).argmin(1)
        return answer, expected[:, -1] - answer_costs.amin(1)

    def _expected(self, probabilities: Tensor, amounts: Tensor | None) -> Tensor:
        expected = probabilities @ self.price_table[0]
        for number in range(len(self.policy.costs.columns)):
            assert amounts is not None
            expected = expected + amounts[:, [number]] * (
                probabilities @ self.price_table[1 + number]
            )
        return expected

    def _costs(
        self, probabilities: Tensor, answer: Tensor, amounts: Tensor | None
    ) -> dict[str, Tensor]:
        costs = self.policy.costs
        review_cost: Tensor | float = costs.per_review
        if costs.mistakes:
            expected = self._expected(probabilities, amounts)
            answer_cost = expected.gather(1, answer[:, None])[:, 0]
            review_cost = expected[:, -1]
        else:
            answer_cost = costs.per_mistake * (1 - probabilities.gather(1, answer[:, None])[:, 0])
        outputs = {"probabilities": probabilities, "expected_cost": answer_cost}
        if not self.policy.has_expert:
            outputs["review_gain"] = answer_cost - review_cost
        return outputs


class _GuardGraph(nn.Module):
    """Computes what `Guard.flags` does."""

    low: Tensor
    high: Tensor
    gap: Tensor
    known: Tensor
    mean: Tensor
    scale: Tensor
    most_gaps: Tensor
    centres: Tensor
    radius: Tensor

    def __init__(self, guard: Guard) -> None:
        super().__init__()
        self.by_direction = guard.by_direction
        for name, values in guard.arrays().items():
            self.register_buffer(name, torch.tensor(values))

    def forward(self, features: Tensor) -> Tensor:
        features = features[:, : len(self.low)].float()
        out_of_bounds = ((features < self.low) | (features > self.high)).any(1)
        gaps = (features == self.gap).sum(1) - features @ self.known
        if self.by_direction:
            points = F.normalize(features)
        else:
            points = ((features - self.mean) * self.scale).clamp(-CLIP, CLIP)
        distances = torch.addmm(self.centres.square().sum(1), points, self.centres.T, alpha=-2)
        far = distances.amin(1) + points.square().sum(1) > self.radius
        return out_of_bounds | (gaps > self.most_gaps) | far


class _NetworkGraph(nn.Module):
    """Gives the logits, the confidence, any log-probabilities and any features."""

    def __init__(self, scorer: TorchScorer) -> None:
        super().__init__()
        self.scorer = scorer
        self.module = scorer.module  # registered, so that tracing finds the weights
        self.fused = scorer.fused

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor | None, Tensor | None]:
        logits, confidence, features = self.scorer.run(inputs)
        return logits, confidence, self.module.surrogate.log_probabilities(logits), features


class _ColumnGraph(nn.Module):
    """Computes what `ColumnScorer.score` does."""

    confusion: Tensor

    def __init__(self, scorer: ColumnScorer) -> None:
        super().__init__()
        self.scorer = scorer
        if scorer.confusion is not None:
            self.register_buffer("confusion", torch.tensor(scorer.confusion))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        scorer = self.scorer
        values = inputs
        if scorer.kind == "answer":
            answer = inputs[:, :-1]
            doubt = 0.5 * (1 - inputs[:, -1:] / scorer.top)
            values = answer * (1 - doubt) + answer @ self.confusion * doubt
        if scorer.positive is not None:
            negative = torch.zeros_like(values) if scorer.kind == "logits" else 1 - values
            values = torch.cat([negative, values] if scorer.positive else [values, negative], 1)
        if scorer.kind != "logits":
            values = values.clamp(min=LEAST_PROBABILITY).log()
        log_probabilities = values.log_softmax(1)
        return log_probabilities, log_probabilities.amax(1), log_probabilities, None
