"""Stacking the tensors of several modules along a first axis, and running `vmap` over that axis."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap


def stack_tensors(
    target: nn.Module, members: Sequence[nn.Module], owners: Sequence[int] = ()
) -> None:
    """Replace each tensor of `target`, a copy of one member, by the stack of all members' tensors.

    If `owners` is given, a tensor that is not a scalar is stacked for those members only.
    """
    states = [_tensors(member) for member in members]
    for name, tensor in _tensors(target).items():
        kept = [states[number] for number in owners] if owners and tensor.ndim else states
        tensor.data = torch.stack([state[name].detach() for state in kept])


def stack_numbers(target: nn.Module, members: Sequence[nn.Module], dtype: torch.dtype) -> None:
    """Make a buffer of each Python float that differs among the members. It is not saved."""
    for prefix, part in target.named_modules():
        attributes = [vars(member.get_submodule(prefix)) for member in members]
        for name in [name for name, value in vars(part).items() if isinstance(value, float)]:
            values = [member_attributes[name] for member_attributes in attributes]
            if len(set(values)) > 1:
                delattr(part, name)
                part.register_buffer(name, torch.tensor(values, dtype=dtype), persistent=False)


class Stacked(nn.Module):
    """Calls a function under `vmap`, so that it sees the stacked `module` as a single member.

    If members share networks, a tensor has a row either for each member or for each network.

    Args:
        trained: the members that have a network of their own.
        places: for each member, the position in `trained` of the network that it uses.
    """

    def __init__(self, module: nn.Module, trained: list[int], places: list[int]) -> None:
        super().__init__()
        self.module = module
        self.trained = trained
        self.places = places

    def forward(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return function(*arguments)

    def map(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        by_network: bool = False,
        randomness: str = "error",
    ) -> Any:
        """Call the function for all members at once, or with `by_network` for all networks."""
        state = self._state(self.trained if by_network else self.places)

        def call_member(*values: Any) -> Any:
            # `values` holds one member's state tensors, followed by its arguments.
            before = dict(zip(state, values, strict=False))
            after = dict(before)  # `functional_call` writes assigned buffers back into this
            member_arguments = values[len(state) :]
            result = functional_call(self, after, (function, *member_arguments), tie_weights=False)
            return result, {name: x.detach() for name, x in after.items() if x is not before[name]}

        result, assigned = vmap(call_member, randomness=randomness)(*state.values(), *arguments)
        for name, value in assigned.items():
            prefix, _, attribute = name.rpartition(".")
            setattr(self.get_submodule(prefix), attribute, value.clone())
        return result

    def broadcast(self, *arguments: Tensor) -> Tensor:
        """Call the module without `vmap`, on arguments of shape [networks, rows, …].

        Each member's tensors must be scalars. They are reshaped to [networks, 1] to broadcast.
        """
        columns = {name: x[:, None] for name, x in self._state(self.trained).items()}
        result: Tensor = functional_call(
            self, columns, (self.module, *arguments), tie_weights=False
        )
        return result

    @torch.no_grad()
    def update_all(self, function: Callable[..., None], *arguments: Any) -> None:
        """Call a function that sets buffers, for all members at once. If it raises, none is set."""

        def update_member(state: dict[str, Tensor], *member_arguments: Any) -> dict[str, Tensor]:
            functional_call(self, state, (function, *member_arguments), tie_weights=False)
            return state

        state = self._state(self.places)
        copies = {name: tensor.clone() for name, tensor in state.items()}
        updated = vmap(update_member)(copies, *arguments)
        for name, tensor in state.items():
            tensor.copy_(updated[name])

    @torch.no_grad()
    def update_one(self, number: int, function: Callable[..., None], *arguments: Any) -> None:
        """Call a function that sets buffers, for one member. It may branch on tensor values."""
        views = {name: tensor[number] for name, tensor in self._state(self.places).items()}
        state = dict(views)
        functional_call(self, state, (function, *arguments), tie_weights=False)
        for name, view in views.items():
            if state[name] is not view:  # the buffer was assigned, not changed in place
                view.copy_(state[name])

    def _state(self, rows: list[int]) -> dict[str, Tensor]:
        return {name: x if len(x) == len(rows) else x[rows] for name, x in _tensors(self).items()}


def _tensors(module: nn.Module) -> dict[str, Tensor]:
    """Return all parameters and buffers. For `functional_call`, shared ones get all their names."""
    return {
        name: tensor
        for prefix, part in module.named_modules()
        for name, tensor in (
            *part.named_parameters(prefix, False),
            *part.named_buffers(prefix, False),
        )
    }
