"""Letting trials with the same training loss share one network in a stack.

For example, `ce` and `chow` have the same training loss at every cost.
"""

from collections.abc import Hashable, Sequence
from copy import deepcopy
from types import FunctionType, SimpleNamespace
from typing import Any, cast

import torch
from torch import Tensor, nn

from abstain.losses.probing import BATCH_HOOKS
from abstain.losses.surrogate import Surrogate, overrides
from abstain.losses.thresholded import Thresholded
from abstain.training.setup import Setup

_PLAIN = bool | int | float | str | FunctionType | None


def formula_of(loss: Surrogate) -> Hashable | None:
    """Return a key that is equal for losses that are sure to have the same `forward`, or None.

    A loss has a key only if `forward` runs on its plain Python attributes alone, without the cost
    or any other stored tensor.
    """
    if list(loss.parameters()) or any(overrides(loss, hook) for hook in BATCH_HOOKS):
        return None
    plain = _plain_attributes(loss)
    dummy_inputs = torch.zeros(2, 2), torch.zeros(2), torch.arange(2)
    try:
        type(loss).forward(cast(Any, SimpleNamespace(**plain)), *dummy_inputs)
    except Exception:
        return None
    return type(loss).forward, tuple(plain.items())


def _plain_attributes(loss: Surrogate) -> dict[str, Any]:
    return {k: v for k, v in vars(loss).items() if k != "training" and isinstance(v, _PLAIN)}


def _training_key(loss: Surrogate) -> object:
    if isinstance(loss, Thresholded):  # its cost and threshold affect decisions, not training
        return type(loss), tuple(_plain_attributes(loss).items())
    return formula_of(loss)


def find_leaders(members: Sequence[Setup], losses: Sequence[Surrogate]) -> list[int]:
    """Return each member's leader: the first member whose network trains identically in this stage.

    Such members have the same training loss, data, optimizers and starting weights.
    """
    alike: dict[Hashable, list[int]] = {}
    leaders = []
    for number, (member, loss) in enumerate(zip(members, losses, strict=True)):
        loss_key = _training_key(loss) or number
        key = (loss_key, id(member.data), repr(member.optimizers))
        earlier = alike.setdefault(key, [])
        same = (n for n in earlier if _same_weights(members[n].model.network, member.model.network))
        leader = next(same, number)
        leaders.append(leader)
        if leader == number:
            earlier.append(number)
    return leaders


def _same_weights(one: nn.Module, other: nn.Module) -> bool:
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


class OneOf(Surrogate):
    """Acts as the method `options[chosen]`, so that methods of several classes can be stacked."""

    chosen: Tensor

    def __init__(self, options: Sequence[Surrogate], chosen: int) -> None:
        super().__init__(float(options[chosen].cost))
        self.options = nn.ModuleList(options)
        self.register_buffer("chosen", torch.tensor(chosen))

    def forward(self, scores: Tensor, rejector: Tensor, target: Tensor) -> Tensor:
        return self._pick("forward", scores, rejector, target)

    def training_scores(self, scores: Tensor, target: Tensor, progress: float) -> Tensor:
        return self._pick("training_scores", scores, target, progress)

    def acceptance(self, scores: Tensor, rejector: Tensor) -> Tensor:
        return self._pick("acceptance", scores, rejector)

    def log_probabilities(self, scores: Tensor) -> Tensor:
        return self._pick("log_probabilities", scores)

    def _pick(self, hook: str, *arguments: Tensor | float) -> Tensor:
        picked, *others = (getattr(option, hook)(*arguments) for option in self.options)
        for number, other in enumerate(others, start=1):
            picked = torch.where(self.chosen == number, other, picked)
        return cast(Tensor, picked)


def of_one_class(methods: Sequence[Surrogate]) -> list[OneOf]:
    """Wrap each method in a `OneOf`, whose other options are copies of the other classes' methods.

    The wrappers then all have the same structure, which stacking needs.
    """
    examples = {type(method): method for method in methods}
    wrapped = []
    for method in methods:
        options = [
            method if kind is type(method) else deepcopy(example)
            for kind, example in examples.items()
        ]
        chosen = list(examples).index(type(method))
        wrapped.append(OneOf(options, chosen))
    return wrapped
