"""Find out what a method depends on by running it on a dummy batch.

So a method need not declare which parts of the network it trains or reads.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from abstain.losses.batch import Batch, Output, StepNetwork, describe
from abstain.losses.copying import copy_module
from abstain.losses.numerics import with_gradients
from abstain.losses.risks import LossAt, Risk, mean_risk
from abstain.losses.surrogate import Stage, Surrogate, overrides, take_terms
from abstain.runtime.errors import InputError

_OUTPUT_PARTS = ("predictor", "rejector", "predictor")  # the source of each field of `Output`
# The hooks through which a method sees more than each sample's scores and rejector.
BATCH_HOOKS = ("objective", "training_loss", "decision_outputs")


class Sample(NamedTuple):
    """A real batch, the feature width and the last epoch, for a trial call of `objective`."""

    batch: Batch
    features: int
    last_epoch: int


@with_gradients()
def learning_parts(
    method: Surrogate, classes: int, sample: Sample | None = None
) -> list[tuple[str, ...]]:
    """Return, for each stage, the parts that the stage trains and that get a gradient.

    Without a `sample`, a custom `objective` is assumed to give a gradient to all parts.
    """
    trains = [_learning_parts(stage, classes, sample) for stage in method.stages()]
    trains_rejector = any("rejector" in parts for parts in trains)
    has_own_rule = overrides(method, "acceptance") or overrides(method, "decision_outputs")
    if not trains_rejector and not has_own_rule:
        raise InputError(
            f"{type(method).__name__} trains no rejector, so it would never answer. "
            "Use `rejector` in its loss, or define `acceptance(scores, rejector)`."
        )
    return trains


@with_gradients()
def rejector_decides(method: Surrogate, classes: int) -> bool:
    """Return whether the method's acceptance depends on the rejector alone."""
    output = _dummy_output(classes)
    return _parts_with_gradient(method.acceptance(*output[:2]), output) == {"rejector"}


def is_per_sample(method: Surrogate, classes: int) -> bool:
    """Return whether each stage's loss is fully defined by `forward`, as ensembles require.

    It is not if the stage has one of `BATCH_HOOKS`, builds its own parameters, or logs terms.
    """
    for loss in (stage.loss for stage in method.stages()):
        has_heads = overrides(loss, "build_state") and any(True for _ in loss.parameters())
        if has_heads or any(overrides(loss, hook) for hook in BATCH_HOOKS):
            return False
        loss(*_dummy_output(classes)[:2], torch.arange(classes + 3) % classes)
        if take_terms(loss):
            return False
    return True


class CheckedHook:
    """Calls a method's `objective` or `training_loss`, and checks what it does."""

    def __init__(self, method: Surrogate, hook: str) -> None:
        self._hook = getattr(method, hook)
        self._name = f"{type(method).__name__}.{hook}"
        self._has_used_risk = False

    def __call__(self, first_argument: Output | StepNetwork, batch: Batch) -> Tensor:
        """Return the loss, which must be one number."""

        def risk(loss_at: LossAt, target: Tensor) -> Tensor:
            self._has_used_risk = True
            return batch.risk(loss_at, target)

        loss = self._hook(first_argument, batch._replace(risk=risk))
        if not isinstance(loss, Tensor) or loss.ndim:
            raise InputError(
                f"{self._name} must return one number, as a tensor of shape [], such as "
                f"losses.mean(). For {batch.size} samples it returned {describe(loss)}."
            )
        return loss

    def require_use_of(self, risk: Risk) -> None:
        """Refuse a hook that has never called the run's risk, unless that is the plain mean."""
        if risk is not mean_risk and not self._has_used_risk:
            raise InputError(
                f"{self._name} ignores the run's risk, so it cannot learn from PU data. Use "
                "--method margin. Or, in a method of your own, reduce the losses with "
                "batch.risk(lambda labels: losses, batch.target) in the place of .mean()."
            )


def _check_decision_outputs(method: Surrogate, output: Output) -> None:
    result = copy_module(method).eval().decision_outputs(output)
    expected = [output.scores.shape, output.rejector.shape]
    parts = result if isinstance(result, tuple | list) else [result]
    if [getattr(part, "shape", None) for part in parts] != expected:
        raise InputError(
            f"{type(method).__name__}.decision_outputs must return the scores and the rejector, "
            f"here of the shapes {list(expected[0])} and {list(expected[1])}. It returned "
            f"{' and '.join(map(describe, parts))}."
        )


def _learning_parts(stage: Stage, classes: int, sample: Sample | None) -> tuple[str, ...]:
    method = stage.loss
    name = type(method).__name__
    output = _dummy_output(classes)
    rows = len(output.rejector)
    _require_per_sample(f"{name}.acceptance", method.acceptance(*output[:2]), rows)
    if sample and overrides(method, "decision_outputs"):
        _check_decision_outputs(method, _dummy_output(classes, features=sample.features))
    if overrides(method, "objective"):
        reached = set(
            _parts_trained_by_objective(method, classes, sample) if sample else _OUTPUT_PARTS
        )
    elif overrides(method, "forward"):
        losses = method(*output[:2], torch.arange(rows) % classes)
        _require_per_sample(f"{name}.forward", losses, rows)
        reached = _parts_with_gradient(losses, output)
        take_terms(method)
    else:
        raise InputError(
            f"{name} has no loss. Define forward(scores, rejector, target), or "
            "objective(output, batch)."
        )
    parts = tuple(part for part in stage.trains if part in reached)
    if not parts:
        raise InputError(
            f"{name} gives no gradient to the {' or '.join(stage.trains)}. "
            "Build its loss from `scores` and `rejector` with differentiable operations."
        )
    return parts


def _parts_trained_by_objective(method: Surrogate, classes: int, sample: Sample) -> Iterator[str]:
    """Yield the parts that get a gradient from `objective`, which runs on a copy of the method.

    Both the start and the end of training are tried, since a loss may begin with a warm-up.
    """
    objective = CheckedHook(copy_module(method), "objective")
    for epoch, progress in ((0, 0.0), (sample.last_epoch, 0.999)):
        output = _dummy_output(classes, sample.batch.size, sample.features)
        batch = sample.batch._replace(epoch=epoch, progress=progress)
        yield from _parts_with_gradient(objective(output, batch), output)
    objective.require_use_of(sample.batch.risk)


def _require_per_sample(function: str, value: Any, rows: int) -> None:
    if not isinstance(value, Tensor) or value.shape != (rows,):
        got = f"shape {list(value.shape)}" if isinstance(value, Tensor) else repr(value)
        raise InputError(
            f"{function} must return one value for each sample, unreduced: "
            f"for {rows} samples it returned {got}."
        )


def _dummy_output(classes: int, rows: int = 0, features: int = 1) -> Output:
    rows = rows or classes + 3
    shapes = (rows, classes), (rows,), (rows, features)
    values = (torch.linspace(-1, 1, torch.Size(shape).numel()).view(shape) for shape in shapes)
    return Output(*(tensor.requires_grad_() for tensor in values))


def _parts_with_gradient(value: Tensor, output: Output) -> set[str]:
    if not value.requires_grad:
        return set()
    gradients = torch.autograd.grad(value.sum(), output, allow_unused=True)
    pairs = zip(_OUTPUT_PARTS, gradients, strict=True)
    return {part for part, gradient in pairs if gradient is not None}
