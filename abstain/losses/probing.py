"""Find out what a method depends on by running it on a dummy batch.

So a method need not declare which parts of the network it trains or reads.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from abstain.losses.batch import Batch, Output, describe
from abstain.losses.copying import copy_module
from abstain.losses.numerics import with_gradients
from abstain.losses.risks import LossAt, mean_risk
from abstain.losses.surrogate import Stage, Surrogate, overrides, take_terms
from abstain.runtime.errors import InputError

_OUTPUT_PARTS = ("predictor", "rejector", "predictor")  # the source of each field of `Output`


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
    if not trains_rejector and not overrides(method, "acceptance"):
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

    It is not if the stage has a custom `objective`, builds its own parameters, or logs terms.
    """
    for loss in (stage.loss for stage in method.stages()):
        has_heads = overrides(loss, "build_state") and any(True for _ in loss.parameters())
        if overrides(loss, "objective") or has_heads:
            return False
        loss(*_dummy_output(classes)[:2], torch.arange(classes + 3) % classes)
        if take_terms(loss):
            return False
    return True


def _learning_parts(stage: Stage, classes: int, sample: Sample | None) -> tuple[str, ...]:
    method = stage.loss
    name = type(method).__name__
    output = _dummy_output(classes)
    rows = len(output.rejector)
    _require_per_sample(f"{name}.acceptance", method.acceptance(*output[:2]), rows)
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
    name = type(method).__name__
    method = copy_module(method)
    batch = sample.batch
    risk_calls = []

    def risk(loss_at: LossAt, target: Tensor) -> Tensor:
        risk_calls.append(target)
        return batch.risk(loss_at, target)

    for epoch, progress in ((0, 0.0), (sample.last_epoch, 0.999)):
        output = _dummy_output(classes, batch.size, sample.features)
        loss = method.objective(output, batch._replace(epoch=epoch, progress=progress, risk=risk))
        if not isinstance(loss, Tensor) or loss.ndim:
            raise InputError(
                f"{name}.objective must return one number, as a tensor of shape [], such as "
                f"losses.mean(). For {batch.size} samples it returned {describe(loss)}."
            )
        yield from _parts_with_gradient(loss, output)
    if batch.risk is not mean_risk and not risk_calls:
        raise InputError(
            f"{name}.objective ignores the run's risk, so it cannot learn from PU data. Use "
            "--method margin. Or, in a method of your own, reduce the losses with "
            "batch.risk(lambda labels: losses, batch.target) in the place of .mean()."
        )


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
