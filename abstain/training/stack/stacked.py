"""Modules whose tensors hold those of several members along a first axis, and `vmap` over it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap


def stack_tensors(target: nn.Module, members: Sequence[nn.Module]) -> None:
    """Let each tensor of `target`, a copy of one member, hold those of all."""
    states = [_tensors(each) for each in members]
    for name, tensor in _tensors(target).items():
        tensor.data = torch.stack([state[name].detach() for state in states])


def stack_numbers(target: nn.Module, members: Sequence[nn.Module], dtype: torch.dtype) -> None:
    """Make a buffer of each Python float that differs among the members. It is not saved."""
    for prefix, part in target.named_modules():
        attributes = [vars(each.get_submodule(prefix)) for each in members]
        for name in [name for name, value in vars(part).items() if isinstance(value, float)]:
            if len(set(values := [each[name] for each in attributes])) > 1:
                delattr(part, name)
                part.register_buffer(name, torch.tensor(values, dtype=dtype), persistent=False)


class Stacked(nn.Module):
    """Calls functions to which the stacked `module` looks like one member."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def map(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        members: list[int] | None = None,
        randomness: str = "error",
    ) -> Any:
        """Call the function for these members at once, or for all."""
        state = {name: x[members] if members else x for name, x in _tensors(self).items()}

        def member(*own: Any) -> Any:
            own_state = dict(zip(state, own, strict=False))
            return functional_call(
                self, own_state, (function, *own[len(state) :]), tie_weights=False
            )

        return vmap(member, randomness=randomness)(*state.values(), *arguments)

    @torch.no_grad()
    def update_all(self, function: Callable[..., None], *arguments: Any) -> None:
        """Call a function that sets buffers, for all members at once. If it raises, none is set."""

        def member(state: dict[str, Tensor], *own: Any) -> dict[str, Tensor]:
            functional_call(self, state, (function, *own), tie_weights=False)
            return state

        tensors = _tensors(self)
        updated = vmap(member)({name: each.clone() for name, each in tensors.items()}, *arguments)
        for name, each in tensors.items():
            each.copy_(updated[name])

    @torch.no_grad()
    def update_one(self, number: int, function: Callable[..., None], *arguments: Any) -> None:
        """Do the same for one member, so that the function may branch on values."""
        views = {name: tensor[number] for name, tensor in _tensors(self).items()}
        state = dict(views)
        functional_call(self, state, (function, *arguments), tie_weights=False)
        for name, view in views.items():
            if state[name] is not view:  # the buffer was assigned, not changed in place
                view.copy_(state[name])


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
