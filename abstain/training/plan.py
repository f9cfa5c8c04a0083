"""What a method needs: its stages, its kind of rejector, and where the mend applies.

All of it follows from what the losses depend on, so a method declares none of it.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from abstain.errors import InputError
from abstain.losses.surrogate import PARTS, Stage, Surrogate
from abstain.models.network import RejectorKind
from abstain.training.config import Config
from abstain.training.config.sections import Mend


@dataclass(frozen=True)
class Plan:
    """`trains` holds, for each stage, those of its parts that its loss gives a gradient."""

    trains: list[tuple[str, ...]]
    rejector: RejectorKind | None
    mend: Mend | None
    departures: list[str]

    def stages(self, surrogate: Surrogate) -> list[Stage]:
        pairs = zip(surrogate.stages(), self.trains, strict=True)
        return [replace(stage, trains=trains) for stage, trains in pairs]


def is_joint(trains: tuple[str, ...]) -> bool:
    """Only then can a rejector that refuses everything keep the predictor from learning."""
    return set(trains) == set(PARTS)


def make_plan(surrogate: Surrogate, classes: int, config: Config) -> Plan:
    trains = [_learning_parts(stage, classes) for stage in surrogate.stages()]
    joint, mend = any(map(is_joint, trains)), Mend(**config["mend"])
    usual: RejectorKind = "features" if joint else "separate"
    mended = joint and mend.enabled

    rejector = config["model"]["rejector"]
    if not any("rejector" in parts for parts in trains):
        rejector = None
        if type(surrogate).acceptance is Surrogate.acceptance:
            raise InputError(
                f"{type(surrogate).__name__} trains no rejector, so it would never answer. "
                "Use `rejector` in its loss, or define `acceptance(scores, rejector)`."
            )
    elif rejector == "auto":
        rejector = "scores" if mended else usual

    departures = surrogate.departures()
    if mended and mend.cross_entropy:
        fading = ", fading to 0" if mend.fade else ""
        departures.append(
            f"The loss has a cross-entropy term added (weight {mend.cross_entropy:g}{fading}). "
            "The calibration theorems do not cover it, and it shifts the threshold. "
            "--mend.enabled false gives the exact objective."
        )
    if rejector not in (None, usual):
        departures.append(f"The rejector reads {_READS[rejector]}, not {_READS[usual]}.")
    return Plan(trains, rejector, mend if mended else None, departures)


_READS = {
    "features": "the predictor's features",
    "scores": "the gaps between the top scores",
    "separate": "a backbone of its own",
}


def _learning_parts(stage: Stage, classes: int) -> tuple[str, ...]:
    """Try the loss on a made-up batch. DDP fails on a part that trains but gets no gradient."""
    name, rows = type(stage.loss).__name__, classes + 3
    scores = torch.linspace(-1, 1, rows * classes).view(rows, classes).requires_grad_()
    rejector = torch.linspace(-1, 1, rows).requires_grad_()
    loss = stage.loss(scores, rejector, torch.arange(rows) % classes)
    for method, value in ("forward", loss), ("acceptance", stage.loss.acceptance(scores, rejector)):
        if not isinstance(value, Tensor) or value.shape != (rows,):
            got = f"shape {list(value.shape)}" if isinstance(value, Tensor) else repr(value)
            raise InputError(
                f"{name}.{method} must return one value for each sample, unreduced: "
                f"for {rows} samples it returned {got}."
            )
    reached = set()
    if loss.requires_grad:
        gradients = torch.autograd.grad(loss.sum(), (scores, rejector), allow_unused=True)
        reached = {part for part, each in zip(PARTS, gradients, strict=True) if each is not None}
    if not (parts := tuple(part for part in stage.trains if part in reached)):
        raise InputError(
            f"{name} gives no gradient to the {' or '.join(stage.trains)}. "
            "Build its loss from `scores` and `rejector` with differentiable operations."
        )
    return parts
