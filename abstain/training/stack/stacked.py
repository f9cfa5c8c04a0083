"""Modules whose tensors hold those of several members along a first axis, and `vmap` over it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap


def stack_tensors(
    target: nn.Module, members: Sequence[nn.Module], owners: Sequence[int] = ()
) -> None:
    """Let each tensor of `target`, a copy of one member, hold those of all.

    With `owners`, only theirs are kept of any tensor that is more than one number.
    """
    states = [_tensors(each) for each in members]
    for name, tensor in _tensors(target).items():
        kept = [states[number] for number in owners] if owners and tensor.ndim else states
        tensor.data = torch.stack([state[name].detach() for state in kept])


def stack_numbers(target: nn.Module, members: Sequence[nn.Module], dtype: torch.dtype) -> None:
    """Make a buffer of each Python float that differs among the members. It is not saved."""
    for prefix, part in target.named_modules():
        attributes = [vars(each.get_submodule(prefix)) for each in members]
        for name in [name for name, value in vars(part).items() if isinstance(value, float)]:
            if len(set(values := [each[name] for each in attributes])) > 1:
                delattr(part, name)
                part.register_buffer(name, torch.tensor(values, dtype=dtype), persistent=False)


class Stacked(nn.Module):
    """Calls functions to which the stacked `module` looks like one member.

    Where members share networks, a tensor has a row for each member or for each network.
    `trained` are the members that lead, and `places` gives each member's among those.
    """

    def __init__(self, module: nn.Module, trained: list[int], places: list[int]) -> None:
        super().__init__()
        self.module, self.trained, self.places = module, trained, places

    def forward(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def map(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        by_network: bool = False,
        randomness: str = "error",
    ) -> Any:
        """Call the function for all members at once, or once for each network."""
        state = self._state(self.trained if by_network else self.places)

        def member(*own: Any) -> Any:
            given = dict(zip(state, own, strict=False))
            now = dict(given)
            result = functional_call(self, now, (function, *own[len(state) :]), tie_weights=False)
            return result, {name: x.detach() for name, x in now.items() if x is not given[name]}

        result, assigned = vmap(member, randomness=randomness)(*state.values(), *arguments)
        for name, value in assigned.items():
            prefix, _, attribute = name.rpartition(".")
            setattr(self.get_submodule(prefix), attribute, value.clone())
        return result

    def broadcast(self, *arguments: Tensor) -> Tensor:
        """Call a module of single numbers on [networks, rows, …], with each number as a column."""
        columns = {name: x[:, None] for name, x in self._state(self.trained).items()}
        result: Tensor = functional_call(
            self, columns, (self.module, *arguments), tie_weights=False
        )
        return result

    @torch.no_grad()
    def update_all(self, function: Callable[..., None], *arguments: Any) -> None:
        """Call a function that sets buffers, for all members at once. If it raises, none is set."""

        def member(state: dict[str, Tensor], *own: Any) -> dict[str, Tensor]:
            functional_call(self, state, (function, *own), tie_weights=False)
            return state

        state = self._state(self.places)
        updated = vmap(member)({name: each.clone() for name, each in state.items()}, *arguments)
        for name, each in state.items():
            each.copy_(updated[name])

    @torch.no_grad()
    def update_one(self, number: int, function: Callable[..., None], *arguments: Any) -> None:
        """Do the same for one member, so that the function may branch on values."""
        views = {name: tensor[number] for name, tensor in self._state(self.places).items()}
        state = dict(views)
        functional_call(self, state, (function, *arguments), tie_weights=False)
        for name, view in views.items():
            if state[name] is not view:  # the buffer was assigned, not changed in place
                view.copy_(state[name])

    def _state(self, rows: list[int]) -> dict[str, Tensor]:
        return {name: x if len(x) == len(rows) else x[rows] for name, x in _tensors(self).items()}


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    """Name each tensor once for each place that holds it, as `functional_call` needs."""
    return {
        name: tensor
        for prefix, part in module.named_modules()
        for name, tensor in (
            *part.named_parameters(prefix, False),
            *part.named_buffers(prefix, False),
        )
    }
