"""What a method depends on, found by trying it on a made-up batch. So it declares none of it."""

import torch
from torch import Tensor

from abstain.losses.surrogate import PARTS, Stage, Surrogate
from abstain.runtime.errors import InputError
from abstain.runtime.numerics import with_gradients


@with_gradients()
def learning_parts(method: Surrogate, classes: int) -> list[tuple[str, ...]]:
    """Return, for each stage, the parts that it trains and its loss gives a gradient."""
    trains = [_learning_parts(stage, classes) for stage in method.stages()]
    rejects = any("rejector" in parts for parts in trains)
    if not rejects and type(method).acceptance is Surrogate.acceptance:
        raise InputError(
            f"{type(method).__name__} trains no rejector, so it would never answer. "
            "Use `rejector` in its loss, or define `acceptance(scores, rejector)`."
        )
    return trains


@with_gradients()
def rejector_decides(method: Surrogate, classes: int) -> bool:
    """Return whether the method's acceptance depends on the rejector alone."""
    scores, rejector, _ = _batch(classes)
    return _reached(method.acceptance(scores, rejector), scores, rejector) == {"rejector"}


def _learning_parts(stage: Stage, classes: int) -> tuple[str, ...]:
    name, (scores, rejector, target) = type(stage.loss).__name__, _batch(classes)
    loss = stage.loss(scores, rejector, target)
    for method, value in ("forward", loss), ("acceptance", stage.loss.acceptance(scores, rejector)):
        if not isinstance(value, Tensor) or value.shape != target.shape:
            got = f"shape {list(value.shape)}" if isinstance(value, Tensor) else repr(value)
            raise InputError(
                f"{name}.{method} must return one value for each sample, unreduced: "
                f"for {len(target)} samples it returned {got}."
            )
    reached = _reached(loss, scores, rejector)
    if not (parts := tuple(part for part in stage.trains if part in reached)):
        raise InputError(
            f"{name} gives no gradient to the {' or '.join(stage.trains)}. "
            "Build its loss from `scores` and `rejector` with differentiable operations."
        )
    return parts


def _batch(classes: int) -> tuple[Tensor, Tensor, Tensor]:
    rows = classes + 3
    scores = torch.linspace(-1, 1, rows * classes).view(rows, classes).requires_grad_()
    return scores, torch.linspace(-1, 1, rows).requires_grad_(), torch.arange(rows) % classes


def _reached(value: Tensor, scores: Tensor, rejector: Tensor) -> set[str]:
    if not value.requires_grad:
        return set()
    gradients = torch.autograd.grad(value.sum(), (scores, rejector), allow_unused=True)
    return {part for part, each in zip(PARTS, gradients, strict=True) if each is not None}
