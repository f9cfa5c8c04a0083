"""Copying a user's torch module."""

import sys
from collections.abc import Callable
from copy import deepcopy
from typing import Any, TypeVar

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from abstain.runtime.errors import InputError, first_sentence

Module = TypeVar("Module", bound=nn.Module)


def copy_module(module: Module) -> Module:
    """Return a deep copy, also of a module that holds computed tensors or imported modules.

    `deepcopy` alone refuses those, and so a module with weight norm, pruning or kept activations.
    """
    imported = {id(python_module): python_module for python_module in list(sys.modules.values())}
    try:
        with _DetachingCopies():
            return deepcopy(module, imported)
    except TypeError as error:
        raise InputError(
            f"a run trains a copy of {type(module).__name__}, which cannot be copied "
            f"({first_sentence(error)}). Give its class, or a function that makes one."
        ) from None


class _DetachingCopies(TorchFunctionMode):
    """Makes `deepcopy` copy the values of a computed tensor, without its autograd graph."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))
