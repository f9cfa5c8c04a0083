"""A run's model in torch, with its decision rule."""

from collections.abc import Callable, Collection
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np
import torch
from torch import Tensor, nn

from abstain.config.live import shown_name
from abstain.data.schema import raw_example_inputs
from abstain.decisions.costs import Costs, Prices, costs_from
from abstain.deploy.inputs import InputBatch
from abstain.deploy.output import OUTPUT_COLUMNS, Decided
from abstain.deploy.predictor import Predictor
from abstain.deploy.rules import VOIDED, latest_certificate, rule_of
from abstain.ensemble.blend import Ensemble
from abstain.ensemble.fused import FusedEnsemble
from abstain.losses.deferral import Deferring
from abstain.losses.rule import Decision, abstains, best_guess, still_guarded
from abstain.losses.surrogate import Surrogate
from abstain.metrics.summary import Outputs
from abstain.networks.calibration import Calibration
from abstain.runs.model import Model
from abstain.runs.run import Run
from abstain.runtime.errors import InputError
from abstain.tables.prices import prices_for


class Scored(NamedTuple):
    """A model's scores [N, K], its acceptance in float64, and the class that it would answer."""

    scores: Tensor
    acceptance: Tensor
    answer: Tensor


class TrainedModel(Predictor):
    """`validation` gives the run's saved outputs, on which it is calibrated for other costs."""

    def __init__(
        self,
        model: Model,
        certificate: dict[str, Any] | None = None,
        validation: Callable[[], Outputs] | None = None,
    ) -> None:
        self.model, self.schema = model.eval(), model.description.data
        self.classes, self.certificate, self._validation = (
            self.schema.classes,
            certificate,
            validation,
        )
        self.limits = model.guard.limits() if model.guard else None
        suits = FusedEnsemble.suits(model.network)
        self.fused = FusedEnsemble(cast(Ensemble, model.network)).eval() if suits else None
        self._calibration: Calibration | None = None
        self._higher_fee = 0.0
        self._set_prices(model.prices, decide=model.prices.costs.decides)

    @property
    def method(self) -> Surrogate:
        return self.model.surrogate

    @property
    def network(self) -> nn.Module:
        return self.model.network

    @property
    def backbone(self) -> nn.Module:
        return self.model.network.get_submodule("predictor.backbone")

    def repriced(self, cost: float | None, costs: Any) -> Self:
        return self.with_costs(costs_from(cost, costs))

    def with_costs(self, costs: Costs | None) -> Self:
        """Return a model that decides by other costs, with no training."""
        if costs is None:
            return self
        if self.certificate:
            raise InputError(VOIDED)
        if (prices := prices_for(costs, self.classes)).costs == self.costs:
            return self
        if self.model.description.expert:
            return self._with_fee(prices)
        if self.log_probabilities(torch.zeros(1, len(self.classes))) is None:
            name = shown_name(self.model.description.method["class_path"])
            raise InputError(
                f"{name} gives no probabilities, so it cannot decide by other costs. Train again "
                "with those, or with --method chow."
            )
        other = copy(self)
        other._set_prices(prices, decide=True)
        if costs.decides and not (self.model.calibration or self._calibration):
            other._calibration = self._calibrated()
        return other

    @torch.inference_mode()
    def decide(self, part: InputBatch, details: bool) -> Decided:
        scored = self.outputs(part)
        named = self.decided(scored, _as_tensor(part.amounts), details)
        return {name: values.numpy() for name, values in named.items()}

    def decided(self, scored: Scored, amounts: Tensor | None, details: bool) -> dict[str, Tensor]:
        """Return the outputs by name, for `predict` and for the ONNX graph alike."""
        scores, acceptance, answer = scored
        decision, guess = Decision(answer, self.abstains(scored)), best_guess(scores)
        columns = decision.prediction, decision.abstain, acceptance, guess
        named = dict(zip(OUTPUT_COLUMNS, columns, strict=True))
        if not details:
            return named
        second = best_guess(scores.scatter(1, guess[:, None], -torch.inf))
        named |= {"answer": answer + 0, "runner_up": second}
        if (log_p := scores if self._decides else self.log_probabilities(scores)) is None:
            return named
        p = named["probabilities"] = log_p.double().softmax(1)
        if self.costs.mistakes:
            expected = self.prices.expected(p, amounts)
            answering, review = expected.gather(1, answer[:, None])[:, 0], expected[:, -1]
        else:
            answering = self.costs.price(1 - p.gather(1, answer[:, None])[:, 0], 0)
            review = self.costs.price(0, 1)
        gain = {} if self.model.description.expert else {"review_gain": answering - review}
        return named | {"expected_cost": answering} | gain

    @torch.no_grad()
    def outputs(self, part: InputBatch) -> Scored:
        rows = len(part.index)
        inputs = _as_tensor(part.inputs) if rows else raw_example_inputs(self.schema)
        scores, acceptance = self.model(inputs, self.fused)
        return self.scored(scores[:rows], acceptance[:rows], _as_tensor(part.amounts))

    def scored(self, scores: Tensor, acceptance: Tensor, amounts: Tensor | None) -> Scored:
        """Apply the prices to what the model has given, unless its method's own rule decides."""
        if not self._decides:  # no fee is large enough to change a guarded row's score
            return Scored(scores, acceptance.double() + self._higher_fee, best_guess(scores))
        log_probabilities = self.log_probabilities(scores)
        assert log_probabilities is not None
        answer, priced = self.prices.choose(log_probabilities, amounts)
        return Scored(log_probabilities, still_guarded(priced, acceptance), answer)

    def abstains(self, scored: Scored) -> Tensor:
        return abstains(scored.acceptance, self.thresholds[scored.answer])

    def log_probabilities(self, scores: Tensor) -> Tensor | None:
        found = self.model.log_probabilities(scores)
        return self._calibration(found) if self._calibration else found

    def _with_fee(self, prices: Prices) -> Self:
        """Return a model that defers at another fee, by which its acceptance just shifts."""
        costs, own = prices.costs, isinstance(self.method, Deferring) and not self.model.confidence
        if costs.decides or costs.reviewer_error or not own:
            raise InputError(
                "with an expert, only a deferral method decides again, and only for another fee: "
                "give that as --cost. Or train again."
            )
        other = copy(self)
        other._set_prices(prices, decide=False)
        other._higher_fee = (costs.ratio or 0.0) - self.model.description.cost
        return other

    def _set_prices(self, prices: Prices, decide: bool) -> None:
        rule = rule_of(prices.costs, self.certificate, self.classes, bool(self.limits))
        self.amounts = prices.costs.columns
        self.prices, self.costs, self._decides = prices, prices.costs, decide
        self.cost, self.rule = (
            None if prices.costs.decides else prices.costs.ratio or 0.0,
            rule.text,
        )
        self.threshold, self.thresholds = rule.threshold, rule.by_class

    def _calibrated(self) -> Calibration:
        assert self._validation
        if not (val := self._validation()).labels.exact:
            raise InputError(
                "these costs need calibrated probabilities, and so true labels, which this run's "
                "PU data lacks. Give one price for all mistakes, and a lower one for a review."
            )
        calibration, log_probabilities = (
            Calibration(len(self.classes)),
            self.log_probabilities(val.scores),
        )
        assert log_probabilities is not None
        calibration.fit(log_probabilities.detach(), val.target)
        return calibration


def _as_tensor(values: Any) -> Any:
    return torch.from_numpy(values) if isinstance(values, np.ndarray) else values


def open_model(run: Run, certified: bool, trust: Collection[str]) -> TrainedModel:
    run.require_finished()
    certificate = latest_certificate(run) if certified else None
    return TrainedModel(run.model(trust), certificate, partial(run.outputs, "val"))
