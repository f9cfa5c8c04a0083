"""The model of a run, which can decide again under other costs."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np

from abstain.decisions.certificate import Certificate
from abstain.decisions.costs import Costs, Prices
from abstain.decisions.policy import Policy
from abstain.decisions.predictions import Predictions
from abstain.decisions.sample import LabelledSample
from abstain.deploy.model import Model
from abstain.deploy.scorers import RunScorer, class_scores
from abstain.runs.records import ModelRecord
from abstain.runtime.errors import InputError
from abstain.tables.prices import prices_for

VOIDED = (
    "other costs would void the certificate, which is for the run's own. Leave out --certified, or "
    "train and certify with these costs."
)


class RunModel(Model):
    """A run's scorer and policy.

    Args:
        policy: the run's own. A `certificate` replaces its thresholds.
        validation: returns the run's saved validation outputs, to calibrate on for other costs.
        histograms: returns the run's `reference`, which reasons compare a row with.
    """

    scorer: RunScorer

    def __init__(
        self,
        record: ModelRecord,
        scorer: RunScorer,
        policy: Policy,
        certificate: Certificate | None,
        validation: Callable[[], LabelledSample],
        histograms: Callable[[], dict[str, Any] | None] | None = None,
    ) -> None:
        if certificate:
            policy = replace(policy, thresholds=certificate.thresholds(record.data.classes))
        super().__init__(record.data, scorer, policy, certificate)
        self.record = record
        self._run_policy = policy
        self._validation = validation
        self._histograms = histograms

    @property
    def method(self) -> Any:
        """The trained `Surrogate`. An ONNX file or a run from scores has no trained modules."""
        return self._torch_module().surrogate

    @property
    def network(self) -> Any:
        """The trained module that maps inputs to an `Output`."""
        return self._torch_module().network

    @property
    def backbone(self) -> Any:
        """The trained backbone, which maps inputs to features."""
        return self.network.get_submodule("predictor.backbone")

    def with_certificate(self, certificate: Certificate | None) -> Self:
        """Return a model that decides by this certificate, or this model if none is given."""
        if certificate is None:
            return self
        model = type(self)(
            self.record, self.scorer, self.policy, certificate, self._validation, self._histograms
        )
        model.origin = self.origin
        return model

    def with_costs(self, costs: Costs | None) -> Self:
        if costs is None:
            return self
        if self.certificate:
            raise InputError(VOIDED)
        prices = prices_for(costs, self.classes)
        if prices.costs == self.costs:
            return self
        model = copy(self)
        model.has_other_costs = True
        model.policy = self._with_fee(prices) if self.policy.has_expert else self._repriced(prices)
        return model

    def class_scores(self, inputs: np.ndarray) -> np.ndarray:
        return class_scores(self.scorer, self.policy, inputs)

    def reference(self) -> dict[str, Any] | None:
        return self._histograms() if self._histograms else None

    def readjust(self, saved: Predictions) -> Predictions:
        """Return the run's saved predictions as they would have been under this model's costs."""
        if self.policy is self._run_policy:
            return saved
        # The saved predictions have been through the run's guard and calibration already.
        policy = replace(self.policy, guard=None)
        if self._run_policy.calibration is not None:
            policy = replace(policy, calibration=None)
        return policy.adjust(self._with_probabilities(saved))

    def _with_probabilities(self, saved: Predictions) -> Predictions:
        if self._run_policy.calibration is not None:
            return replace(saved, log_probabilities=saved.logits)
        return replace(saved, log_probabilities=self.scorer.log_probabilities(saved.logits))

    def _repriced(self, prices: Prices) -> Policy:
        if self.scorer.log_probabilities(np.zeros((1, len(self.classes)), np.float32)) is None:
            raise InputError(
                f"{self.scorer.method_name} gives no probabilities, so it cannot decide by other "
                "costs. Train again with those, or with --method chow."
            )
        policy = replace(self.policy, prices=prices, rule="expected_cost", offset=0.0)
        if policy.calibration is not None or not prices.costs.needs_probabilities:
            return policy
        val = self._validation()
        if not val.has_true_labels:
            raise InputError(
                "these costs need calibrated probabilities, and so true labels, which this run's "
                "PU data lacks. Give one price for all mistakes, and a lower one for a review."
            )
        return policy.fit(val.with_predictions(self._with_probabilities(val.predictions)))

    def _with_fee(self, prices: Prices) -> Policy:
        """Return the policy that defers to the expert for another fee."""
        costs = prices.costs
        only_fee = not (costs.needs_probabilities or costs.reviewer_error)
        if not (only_fee and self.scorer.confidence_follows_fee):
            raise InputError(
                "with an expert, only a deferral method decides again, and only for another fee: "
                "give that as --cost. Or train again."
            )
        rise = (costs.ratio or 0.0) - (self._run_policy.costs.ratio or 0.0)
        return replace(self.policy, prices=prices, offset=-rise)

    def _torch_module(self) -> Any:
        if not hasattr(self.scorer, "module"):
            raise AttributeError("a run from another model's scores has no trained modules.")
        return self.scorer.module
