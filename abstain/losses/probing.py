"""What a method depends on, found by trying it on a batch. So it declares none of it."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NamedTuple

import torch
from torch import Tensor

from abstain.losses.batch import Batch, Output, describe
from abstain.losses.numerics import with_gradients
from abstain.losses.risks import LossAt, mean_risk
from abstain.losses.surrogate import Stage, Surrogate, overrides, take_terms
from abstain.runtime.errors import InputError

_PARTS = ("predictor", "rejector", "predictor")  # that each field of an `Output` comes from


class Sample(NamedTuple):
    """A real batch, the width of the features and the last epoch, for trying an `objective`."""

    batch: Batch
    features: int
    last_epoch: int


@with_gradients()
def learning_parts(
    method: Surrogate, classes: int, sample: Sample | None = None
) -> list[tuple[str, ...]]:
    """Return, for each stage, the parts that it trains and its loss gives a gradient.

    Without a `sample`, a method's own `objective` is taken to reach all parts.
    """
    trains = [_learning_parts(stage, classes, sample) for stage in method.stages()]
    rejects = any("rejector" in parts for parts in trains)
    if not rejects and not overrides(method, "acceptance"):
        raise InputError(
            f"{type(method).__name__} trains no rejector, so it would never answer. "
            "Use `rejector` in its loss, or define `acceptance(scores, rejector)`."
        )
    return trains


@with_gradients()
def rejector_decides(method: Surrogate, classes: int) -> bool:
    """Return whether the method's acceptance depends on the rejector alone."""
    output = _made_up(classes)
    return _reached(method.acceptance(*output[:2]), output) == {"rejector"}


def is_per_sample(method: Surrogate, classes: int) -> bool:
    """Return whether `forward` is all there is to the loss, as ensembles need."""
    for loss in (stage.loss for stage in method.stages()):
        has_heads = overrides(loss, "build_state") and any(True for _ in loss.parameters())
        if overrides(loss, "objective") or has_heads:
            return False
        loss(*_made_up(classes)[:2], torch.arange(classes + 3) % classes)
        if take_terms(loss):
            return False
    return True


def _learning_parts(stage: Stage, classes: int, sample: Sample | None) -> tuple[str, ...]:
    method, name, output = stage.loss, type(stage.loss).__name__, _made_up(classes)
    rows = len(output.rejector)
    _require_each(f"{name}.acceptance", method.acceptance(*output[:2]), rows)
    if overrides(method, "objective"):
        reached = set(_objective_reaches(method, classes, sample) if sample else _PARTS)
    elif overrides(method, "forward"):
        losses = method(*output[:2], torch.arange(rows) % classes)
        _require_each(f"{name}.forward", losses, rows)
        reached = _reached(losses, output)
        take_terms(method)
    else:
        raise InputError(
            f"{name} has no loss. Define forward(scores, rejector, target), or "
            "objective(output, batch)."
        )
    if not (parts := tuple(part for part in stage.trains if part in reached)):
        raise InputError(
            f"{name} gives no gradient to the {' or '.join(stage.trains)}. "
            "Build its loss from `scores` and `rejector` with differentiable operations."
        )
    return parts


def _objective_reaches(method: Surrogate, classes: int, sample: Sample) -> Iterator[str]:
    """Try a copy at the start and at the end of training, since a loss may begin with a warm-up."""
    method, name, batch, reduced = deepcopy(method), type(method).__name__, sample.batch, []

    def risk(loss_at: LossAt, target: Tensor) -> Tensor:
        reduced.append(target)
        return batch.risk(loss_at, target)

    for epoch, progress in ((0, 0.0), (sample.last_epoch, 0.999)):
        output = _made_up(classes, batch.size, sample.features)
        loss = method.objective(output, batch._replace(epoch=epoch, progress=progress, risk=risk))
        if not isinstance(loss, Tensor) or loss.ndim:
            raise InputError(
                f"{name}.objective must return one number, as a tensor of shape [], such as "
                f"losses.mean(). For {batch.size} samples it returned {describe(loss)}."
            )
        yield from _reached(loss, output)
    if batch.risk is not mean_risk and not reduced:
        raise InputError(
            f"{name}.objective ignores the run's risk, so it cannot learn from PU data. Use "
            "--method margin. Or, in a method of your own, reduce the losses with "
            "batch.risk(lambda labels: losses, batch.target) in the place of .mean()."
        )


def _require_each(function: str, value: Any, rows: int) -> None:
    if not isinstance(value, Tensor) or value.shape != (rows,):
        got = f"shape {list(value.shape)}" if isinstance(value, Tensor) else repr(value)
        raise InputError(
            f"{function} must return one value for each sample, unreduced: "
            f"for {rows} samples it returned {got}."
        )


def _made_up(classes: int, rows: int = 0, features: int = 1) -> Output:
    rows = rows or classes + 3
    shapes = (rows, classes), (rows,), (rows, features)
    values = (torch.linspace(-1, 1, torch.Size(each).numel()).view(each) for each in shapes)
    return Output(*(each.requires_grad_() for each in values))


def _reached(value: Tensor, output: Output) -> set[str]:
    if not value.requires_grad:
        return set()
    gradients = torch.autograd.grad(value.sum(), output, allow_unused=True)
    return {part for part, each in zip(_PARTS, gradients, strict=True) if each is not None}
