"""The models that one Trainer trains: a lone one, or a stack of them mapped by `vmap`.

All tensors that pass through here start with the axes `shape`: none for a lone model, and [M] for
a stack of M.
"""

from collections.abc import Callable, Collection, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from abstain.losses.surrogate import Surrogate
from abstain.runs.model import Model


class Member(nn.Module):
    """A model, and the loss of its current stage."""

    def __init__(self, model: Model, loss: Surrogate) -> None:
        super().__init__()
        self.model, self.loss = model, loss

    def forward(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(self, *arguments)


class Members(nn.Module):
    """A lone member. `member` holds the tensors that train."""

    def __init__(self, member: Member) -> None:
        super().__init__()
        self.member, self.costs = member, [member.model.description.cost]
        self.shape: tuple[int, ...] = ()
        self.variants = 0

    def map(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function(member, *arguments)` for all members at once."""
        return function(self.member, *arguments)

    def update(self, function: Callable[..., None], skip: Collection[int], *given: Tensor) -> None:
        """The same for one member after another: it may branch on values, and set buffers."""
        if not skip:
            function(self.member, *given)

    def restore(self, weights: dict[str, Tensor]) -> None:
        """Give the models these weights, a former state of `member.model`."""
        self.member.model.load_state_dict(weights)


class Stack(Members):
    """Members of one architecture. Each tensor of `member` holds theirs, stacked.

    With `variants`, they are one ensemble: so many members for each fold in turn.
    """

    def __init__(self, members: Sequence[Member], variants: int = 0) -> None:
        super().__init__(deepcopy(members[0]))
        self.costs = [member.model.description.cost for member in members]
        self.shape, self.variants = (len(members),), variants
        self._models = [member.model for member in members]
        states = [_tensors(member) for member in members]
        for name, tensor in _tensors(self.member).items():
            tensor.data = torch.stack([state[name].detach() for state in states])

    def map(self, function: Callable[..., Any], *arguments: Any) -> Any:
        def one(state: dict[str, Tensor], *own: Any) -> Any:
            return functional_call(self.member, state, (function, *own), tie_weights=False)

        # Trials must equal their lone runs, so with them a random draw is an error.
        return vmap(one, randomness="different" if self.variants else "error")(
            _tensors(self.member), *arguments
        )

    @torch.no_grad()
    def update(self, function: Callable[..., None], skip: Collection[int], *given: Tensor) -> None:
        stacked = _tensors(self.member)
        for number in set(range(*self.shape)) - set(skip):
            views = {name: tensor[number] for name, tensor in stacked.items()}
            state = dict(views)
            own = (each[number] for each in given)
            functional_call(self.member, state, (function, *own), tie_weights=False)
            for name, view in views.items():
                if state[name] is not view:  # the buffer was assigned, not changed in place
                    view.copy_(state[name])

    def restore(self, weights: dict[str, Tensor]) -> None:
        precision = weights["surrogate.cost"].dtype
        for number, model in enumerate(self._models):
            model.to(precision).load_state_dict({k: each[number] for k, each in weights.items()})


def gather_members(
    models: Sequence[Model], losses: Sequence[Surrogate], variants: int = 0
) -> Members:
    members = [Member(model, loss) for model, loss in zip(models, losses, strict=True)]
    return Stack(members, variants) if len(members) > 1 else Members(members[0])


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    """Once for each place that holds one: `functional_call` garbles a module met twice."""
    return {
        name: tensor
        for prefix, part in module.named_modules()
        for name, tensor in (
            *part.named_parameters(prefix, False),
            *part.named_buffers(prefix, False),
        )
    }
