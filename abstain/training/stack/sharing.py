"""Trials with one training loss, as `ce` and `chow` have at any cost, share one network."""

from collections.abc import Hashable, Sequence
from copy import deepcopy
from types import FunctionType, SimpleNamespace
from typing import Any, cast

import torch
from torch import Tensor, nn

from abstain.losses.surrogate import Surrogate, overrides
from abstain.losses.thresholded import Thresholded
from abstain.training.setup import Setup

_PLAIN = bool | int | float | str | FunctionType | None


def formula_of(loss: Surrogate) -> Hashable | None:
    """Return a key that is equal for losses whose `forward` is sure to be, or None.

    It has one if it works on its plain attributes alone: without the cost, or any other tensor.
    """
    if list(loss.parameters()) or overrides(loss, "objective"):
        return None
    plain = _plain_attributes(loss)
    made_up = torch.zeros(2, 2), torch.zeros(2), torch.arange(2)
    try:
        type(loss).forward(cast(Any, SimpleNamespace(**plain)), *made_up)
    except Exception:
        return None
    return type(loss).forward, tuple(plain.items())


def _plain_attributes(loss: Surrogate) -> dict[str, Any]:
    return {k: v for k, v in vars(loss).items() if k != "training" and isinstance(v, _PLAIN)}


def _training_key(loss: Surrogate) -> object:
    if isinstance(loss, Thresholded):  # whose cost and threshold only decide
        return type(loss), tuple(_plain_attributes(loss).items())
    return formula_of(loss)


def find_leaders(members: Sequence[Setup], losses: Sequence[Surrogate]) -> list[int]:
    """Return, for each member, the first one whose network goes through this stage as its own."""
    alike: dict[Hashable, list[int]] = {}
    leaders = []
    for number, (member, loss) in enumerate(zip(members, losses, strict=True)):
        key = _training_key(loss) or number, id(member.data), repr(member.optimizers)
        earlier = alike.setdefault(key, [])
        same = (n for n in earlier if _equal(members[n].model.network, member.model.network))
        leaders.append(leader := next(same, number))
        if leader == number:
            earlier.append(number)
    return leaders


def _equal(one: nn.Module, other: nn.Module) -> bool:
    return all(map(torch.equal, one.state_dict().values(), other.state_dict().values()))


class OneOf(Surrogate):
    """The method `options[chosen]`, so that methods of several classes can be stacked."""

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
        picked, *others = (getattr(each, hook)(*arguments) for each in self.options)
        for number, other in enumerate(others, start=1):
            picked = torch.where(self.chosen == number, other, picked)
        return cast(Tensor, picked)


def of_one_class(methods: Sequence[Surrogate]) -> list[OneOf]:
    """Wrap each method, beside a copy of one of each other class."""
    examples = {type(each): each for each in methods}
    return [
        OneOf(
            [own if kind is type(own) else deepcopy(other) for kind, other in examples.items()],
            list(examples).index(type(own)),
        )
        for own in methods
    ]
