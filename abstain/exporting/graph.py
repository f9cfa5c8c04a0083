"""A model as one torch module that can be traced. Tests hold it equal to `Policy.decide`."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.decisions.costs import TIE_BREAK
from abstain.decisions.guard import CLIP, Guard
from abstain.decisions.policy import Policy
from abstain.decisions.predictions import UNCALIBRATED_DECIMALS, UNFAMILIAR_SCORE
from abstain.deploy.run_model import RunModel
from abstain.deploy.scorers import ColumnScorer
from abstain.losses.confidence import log_odds
from abstain.networks.calibration import CalibrationLayer
from abstain.scoring.scorer import TorchScorer
from abstain.tables.score_format import LEAST_PROBABILITY, NO_SCORE


class _Scored(NamedTuple):
    """The fields of `Predictions` that a scorer gives, under the names that `PolicyGraph` takes."""

    logits: Tensor
    confidence: Tensor
    log_probabilities: Tensor | None
    features: Tensor | None = None
    unfamiliar: Tensor | None = None
    given_answer: Tensor | None = None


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
        outputs: dict[str, Tensor] = self.policy(**self.scorer(inputs)._asdict(), amounts=amounts)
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
        unfamiliar: Tensor | None = None,
        given_answer: Tensor | None = None,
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
        if given_answer is not None:
            best_guess = torch.where(given_answer >= 0, given_answer, best_guess)
        rivals = logits.scatter(1, best_guess[:, None], -torch.inf)
        answer = best_guess
        if policy.thresholds.uncalibrated:
            scale = 10**UNCALIBRATED_DECIMALS
            score = (scale * log_odds(logits)).round() / scale
        elif policy.rule == "confidence":
            score = confidence.double() - policy.offset
        elif policy.rule == "probability":
            score = log_odds(logits) + policy.cost_log_odds
            if given_answer is not None:  # which need not be the likeliest class
                score = _log_odds_of(logits, answer, rivals) + policy.cost_log_odds
        elif policy.costs.mistakes:
            answer, score = self._cheapest(logits.double().softmax(1), amounts)
        else:
            expected = self._expected(logits.double().softmax(1), amounts)
            score = expected[:, -1] - expected.gather(1, answer[:, None])[:, 0]

        abstain = ~(score > self.thresholds[answer])
        if self.guard is not None:
            unfamiliar = self.guard(features)
        if unfamiliar is not None:
            abstain = abstain | unfamiliar
            score = score.masked_fill(unfamiliar, UNFAMILIAR_SCORE)
        outputs = {
            "prediction": torch.where(abstain, -1, answer),
            "abstain": abstain,
            "score": score,
            "best_guess": best_guess,
            "answer": answer + 0,  # two outputs cannot be the same tensor
            "runner_up": rivals.argmax(1),
        }
        if log_probabilities is None:
            return outputs
        outputs |= self._costs(log_probabilities.double().softmax(1), answer, amounts)
        if unfamiliar is not None and "review_gain" in outputs:
            gain = outputs["review_gain"]
            outputs["review_gain"] = gain.masked_fill(unfamiliar, -UNFAMILIAR_SCORE)
        return outputs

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


def _log_odds_of(logits: Tensor, answer: Tensor, rivals: Tensor) -> Tensor:
    """Return the answer's log-odds. `rivals` are the logits, with −∞ for the answer."""
    second = rivals.double().amax(1, keepdim=True)  # without it, the exported sum would underflow
    margin = logits.double().gather(1, answer[:, None]) - second
    return margin[:, 0] - (rivals.double() - second).logsumexp(1)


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

    def forward(self, inputs: Tensor) -> _Scored:
        logits, confidence, features = self.scorer.run(inputs)
        return _Scored(
            logits, confidence, self.module.surrogate.log_probabilities(logits), features
        )


class _ColumnGraph(nn.Module):
    """Computes what `ColumnScorer.score` does."""

    confusion: Tensor

    def __init__(self, scorer: ColumnScorer) -> None:
        super().__init__()
        self.score_format = scorer.score_format
        if scorer.confusion is not None:
            self.register_buffer("confusion", torch.tensor(scorer.confusion))

    def forward(self, inputs: Tensor) -> _Scored:
        unscored = (inputs == NO_SCORE).any(1)
        given_answer = None
        if self.score_format.kind == "answer":
            has_answer = inputs[:, :-1].amax(1) > 0
            given_answer = torch.where(has_answer, inputs[:, :-1].argmax(1), -1)
            unscored = unscored | ~has_answer
        log_probabilities = self._logits(inputs).masked_fill(unscored[:, None], 0).log_softmax(1)
        return _Scored(
            log_probabilities,
            log_probabilities.amax(1),
            log_probabilities,
            unfamiliar=unscored,
            given_answer=given_answer,
        )

    def _logits(self, inputs: Tensor) -> Tensor:
        score_format = self.score_format
        if score_format.kind == "logits":
            logits = inputs / score_format.temperature
            return self._with_other_class(logits, torch.zeros_like(logits))
        values = inputs[:, -1:] if score_format.kind == "answer" else inputs
        if score_format.logarithms:
            values = values.exp()
        if score_format.kind == "answer":
            answer = inputs[:, :-1]
            doubt = 0.5 * (1 - values / score_format.top)
            values = answer * (1 - doubt) + answer @ self.confusion * doubt
        probabilities = self._with_other_class(values, 1 - values)
        return probabilities.clamp(min=LEAST_PROBABILITY).log()

    def _with_other_class(self, values: Tensor, other: Tensor) -> Tensor:
        if self.score_format.positive is None:
            return values
        return torch.cat([other, values] if self.score_format.positive else [values, other], 1)
