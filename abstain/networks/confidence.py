"""A post-hoc confidence score, with what it keeps of the training rows, as a model's rule."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from abstain.decisions.costs import Prices
from abstain.decisions.thresholds import finite_threshold
from abstain.losses import confidence as scores
from abstain.losses.batch import describe
from abstain.metrics.summary import Outputs, cheapest_threshold
from abstain.runtime.errors import InputError

Function = Callable[..., Tensor]
_POWERS, _SOFTMAX = range(10), -1


def _pnorm_or_softmax(logits: Tensor, p: Tensor) -> Tensor:
    return torch.where(p == _SOFTMAX, scores.softmax(logits), scores.pnorm(logits, p))


# These need only a summary of the training rows: what makes it, and what scores by it.
_SUMMARISED: dict[Function, tuple[Callable[..., dict[str, Tensor]], Function]] = {
    scores.mahalanobis: (scores.class_means, scores.nearest_mean),
    scores.sirc: (scores.norm_moments, scores.softmax_by_norm),
}


class ConfidenceRule(nn.Module):
    """Answers where `function` is above a threshold. `asks` holds the arguments that it takes."""

    threshold: Tensor

    def __init__(self, name: str, function: Function) -> None:
        super().__init__()
        parameters = inspect.signature(function).parameters
        self.name, self.asks = name, [each for each in scores.ARGUMENTS if each in parameters]
        needed = [k for k, v in parameters.items() if v.default is v.empty and k not in self.asks]
        if inspect.isclass(function) or needed or not {"logits", "features"} & set(self.asks):
            raise InputError(
                f"the score {name} must be a function of `logits`, `features` or both, and may "
                f"also take {', '.join(scores.ARGUMENTS[2:])}. It takes {', '.join(parameters)}."
            )
        self._summarise, self._score = _SUMMARISED.get(function, (dict, function))
        self._score = _pnorm_or_softmax if function is scores.pnorm else self._score
        self._inputs = [each for each in ("logits", "features") if each in self.asks]
        self.kept = nn.Module()
        self.register_buffer("threshold", torch.zeros((), dtype=torch.float64))
        self.register_load_state_dict_pre_hook(_add_kept_buffers)

    @property
    def needs_network(self) -> bool:
        """Whether it takes more than the logits that a run has saved."""
        return self.asks != ["logits"]

    @property
    def needs_training_rows(self) -> bool:
        return self.asks != self._inputs

    def forward(self, logits: Tensor, features: Tensor | None) -> Tensor:
        return self.score(logits, features) - self.threshold

    def score(self, logits: Tensor, features: Tensor | None) -> Tensor:
        given = {"logits": logits, "features": features}
        found = self._score(
            **{k: given[k] for k in self._inputs}, **dict(self.kept.named_buffers())
        )
        if not isinstance(found, Tensor) or found.shape != logits.shape[:1]:
            raise InputError(
                f"the score {self.name} must return one value for each of {len(logits):,} samples, "
                f"got {describe(found)}."
            )
        return found.double()

    @torch.no_grad()
    def fit(
        self, train: Mapping[str, Tensor], val: Outputs, features: Tensor | None, prices: Prices
    ) -> None:
        """Learn from the `train_` arguments, and choose all else on the validation rows."""
        kept = self._summarise(**{name: train[name] for name in self.asks if name in train})
        if self._score is _pnorm_or_softmax:
            ranked = partial(val.labels.curve, val.guess)
            powers = map(torch.tensor, (_SOFTMAX, *_POWERS))
            kept = {
                "p": min(powers, key=lambda p: float(ranked(self._score(val.scores, p)).aurc()))
            }
        for name, value in kept.items():
            self.kept.register_buffer(name, value)
        if not (found := self.score(val.scores, features)).isfinite().all():
            raise InputError(f"the score {self.name} is NaN or infinite on some validation rows.")
        threshold = cheapest_threshold(replace(val, acceptance=found), prices)
        self.threshold.fill_(finite_threshold(threshold, found))

    def choice(self) -> str:
        """Say what decides."""
        power = getattr(self.kept, "p", None)
        how = (
            "" if power is None else ", as max p," if power == _SOFTMAX else f", with p = {power},"
        )
        return f"The score {self.name}{how} decides, by a threshold from validation data."


def _add_kept_buffers(rule: ConfidenceRule, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    for name in (name for name in state if name.startswith(f"{prefix}kept.")):
        rule.kept.register_buffer(name.rpartition(".")[2], torch.empty_like(state[name]))
