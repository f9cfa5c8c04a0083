"""A post-hoc confidence score, with what it keeps of the training rows."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn

from abstain.config.imports import find_class
from abstain.config.live import shown_name
from abstain.config.slots import CONFIDENCE
from abstain.decisions.outcomes import risk_coverage
from abstain.decisions.sample import LabelledSample
from abstain.losses import confidence as scores
from abstain.losses.batch import describe
from abstain.runs.records import ModelRecord
from abstain.runtime.errors import InputError

ScoreFunction = Callable[..., Tensor]
_POWERS = range(10)  # that `pnorm` chooses from
_SOFTMAX = -1  # the power that stands for the plain softmax
_NEED_RAW_LOGITS = ("max_logit", "energy")
# These scores need only a summary of the training rows. Each has a function that makes the summary,
# and one that scores by it.
_SUMMARISED: dict[ScoreFunction, tuple[Callable[..., dict[str, Tensor]], ScoreFunction]] = {
    scores.mahalanobis: (scores.class_means, scores.nearest_mean),
    scores.sirc: (scores.norm_moments, scores.softmax_by_norm),
}


class PostHocScore(nn.Module):
    """Computes a confidence from the logits or the features. `arguments` names its inputs."""

    def __init__(self, name: str, function: ScoreFunction) -> None:
        super().__init__()
        parameters = inspect.signature(function).parameters
        self.name = name
        self.arguments = [argument for argument in scores.ARGUMENTS if argument in parameters]
        self._inputs = [name for name in ("logits", "features") if name in self.arguments]
        required = {key for key, x in parameters.items() if x.default is x.empty}
        if inspect.isclass(function) or required - set(self.arguments) or not self._inputs:
            raise InputError(
                f"the score {name} must be a function of `logits`, `features` or both, and may "
                f"also take {', '.join(scores.ARGUMENTS[2:])}. It takes {', '.join(parameters)}."
            )
        self._summarise, self._score = _SUMMARISED.get(function, (dict, function))
        if function is scores.pnorm:
            self._score = _pnorm_or_softmax
        self.kept = nn.Module()
        self.register_load_state_dict_pre_hook(_add_kept_buffers)

    @classmethod
    def named(cls, name: str) -> Self:
        """Return the score with this short name or class path, not yet fitted."""
        return cls(shown_name(name), find_class(CONFIDENCE, name))

    @property
    def needs_network(self) -> bool:
        """Whether it takes more than the logits that a run has saved."""
        return self.arguments != ["logits"]

    @property
    def needs_training_rows(self) -> bool:
        return self.arguments != self._inputs

    def forward(self, logits: Tensor, features: Tensor | None) -> Tensor:
        available = {"logits": logits, "features": features}
        inputs = {name: available[name] for name in self._inputs}
        confidence = self._score(**inputs, **dict(self.kept.named_buffers()))
        if not isinstance(confidence, Tensor) or confidence.shape != logits.shape[:1]:
            raise InputError(
                f"the score {self.name} must return one value for each of {len(logits):,} samples, "
                f"got {describe(confidence)}."
            )
        return confidence.double()

    @torch.no_grad()
    def fit(
        self, train: Mapping[str, Tensor], val: LabelledSample, features: Tensor | None
    ) -> None:
        """Keep what it needs of the `train_` arguments, and choose any power on validation rows."""
        logits = torch.tensor(val.predictions.logits)

        def validation_aurc(power: Tensor) -> float:
            confidence = _pnorm_or_softmax(logits, power).numpy()
            return risk_coverage(val.with_predictions(confidence=confidence)).aurc()

        if self._score is _pnorm_or_softmax:
            kept = {"p": min(map(torch.tensor, (_SOFTMAX, *_POWERS)), key=validation_aurc)}
        else:
            kept = self._summarise(**{key: train[key] for key in self.arguments if key in train})
        for name, value in kept.items():
            self.kept.register_buffer(name, value)
        if not self(logits, features).isfinite().all():
            raise InputError(f"the score {self.name} is NaN or infinite on some validation rows.")

    @torch.no_grad()
    def rescore(self, sample: LabelledSample, features: Tensor | None) -> LabelledSample:
        """Return the sample with this score as its confidence."""
        confidence = self(torch.tensor(sample.predictions.logits), features)
        return sample.with_predictions(confidence=confidence.numpy())

    def choice(self) -> str:
        """Say that this score decides."""
        power = getattr(self.kept, "p", None)
        if power is None:
            detail = ""
        else:
            detail = ", as max p," if power == _SOFTMAX else f", with p = {power},"
        return f"The score {self.name}{detail} decides, by a threshold from validation data."

    def why_unavailable(
        self, model: ModelRecord, calibrated: bool, true_labels: bool
    ) -> str | None:
        """Say why it cannot be computed for this model, if it cannot."""
        kind = model.scorer.kind
        if self.needs_network and kind != "network":
            run = "a run from scores" if kind == "columns" else "an ensemble"
            return f"{run} has no one network's features"
        if self.name in _NEED_RAW_LOGITS and (calibrated or kind == "mean"):
            return "the run keeps probabilities, not logits"
        if "train_target" in self.arguments and not true_labels:
            return "PU data has no true classes"
        return None


def require_usable_as_rule(model: ModelRecord, calibrated: bool, true_labels: bool) -> None:
    """Raise an InputError if the model has a post-hoc score but cannot abstain by it.

    Args:
        calibrated: whether the run decides by calibrated probabilities, which rules out any score.
        true_labels: whether the true classes are known. Some scores need them.
    """
    if not model.post_hoc:
        return
    reason: str | None = "it decides by calibrated probabilities and their expected cost"
    if not calibrated:
        reason = PostHocScore.named(model.post_hoc).why_unavailable(model, False, true_labels)
    if reason:
        name = shown_name(model.post_hoc)
        raise InputError(f"the score {name} cannot be this run's rule: {reason}.")


def _pnorm_or_softmax(logits: Tensor, p: Tensor) -> Tensor:
    return torch.where(p == _SOFTMAX, scores.softmax(logits), scores.pnorm(logits, p))


def _add_kept_buffers(score: PostHocScore, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Make room for the stored summaries, whose names and sizes only fitting decides."""
    for key, value in state.items():
        if key.startswith(f"{prefix}kept."):
            score.kept.register_buffer(key.rpartition(".")[2], torch.empty_like(value))
