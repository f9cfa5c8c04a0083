"""A digest of a live object, so that a run notices when the object has changed.

It covers the object's structure (its code, settings and shapes) and its contents (the lists, arrays
and tensors that it holds or reads). Weights have a digest of their own, because a network with
other weights can still take a run's trained weights, or resume it.
"""

import dis
import hashlib
import inspect
import math
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path, PurePath
from types import CodeType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from abstain.config.slots import DATA, METHOD, Slot
from abstain.config.sources import is_installed
from abstain.losses.surrogate import Surrogate

_SCALARS = (bool, int, float, str, bytes, PurePath, type(None))
_PRINTABLE = (np.generic, Enum, complex, range, slice, torch.dtype)
_MOST_ITEMS = 1000  # in a data set, a longer collection is data, which has its own checksum
_MODULE_INTERNALS = set(vars(nn.Module()))

Parts = Callable[[Any], list[Any]]


def digest_of(value: Any, slot: Slot) -> str:
    """Return the digest of an object's structure and contents, as the `slot` of a run."""
    return _digest(value, lambda part: [*_structure(part), *_contents(part, slot)])


def weights_digest_of(value: Any, slot: Slot) -> str | None:
    """Return the digest of the weights that an object holds or reads, or None if there are none."""
    parts: dict[int, Any] = {}
    list(_tokens(value, lambda part: [*_structure(part), *_contents(part, slot)], parts))
    tensors = [x for x in parts.values() if isinstance(x, Tensor) and _is_weight(x, slot)]
    if slot is not METHOD:  # whose buffers are among its contents
        modules = (part for part in parts.values() if isinstance(part, nn.Module))
        tensors += [buffer for module in modules for buffer in module.buffers(recurse=False)]
    weights = [_elements(x) for x in tensors if not (nn.parameter.is_lazy(x) or x.is_meta)]
    return short_hash(repr(weights)) if weights else None


def callback_digest_of(callback: Any) -> str:
    """Return the digest of a Lightning callback's code and attributes."""
    return _digest(callback, _callback_parts)


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def structure_digest_of(value: Any) -> str:
    """Return the digest by which release 0.2.0 knew an object. It leaves out the contents."""
    return _digest(value, _structure)


def _digest(value: Any, parts_of: Parts) -> str:
    return short_hash("\0".join(_tokens(value, parts_of, {})))


def _tokens(value: Any, parts_of: Parts, seen: dict[int, Any]) -> Iterator[str]:
    """Yield the strings to hash for a value and, recursively, for its parts."""
    if isinstance(value, _SCALARS):
        yield repr(value)
    elif isinstance(value, frozenset | set):
        yield from sorted("".join(_tokens(member, parts_of, seen)) for member in value)
    elif id(value) not in seen:
        seen[id(value)] = value  # keep a reference, so that no other object can reuse its id
        yield getattr(value, "__name__", "") if callable(value) else ""
        for part in parts_of(value):
            yield from _tokens(part, parts_of, seen)


def _structure(value: Any) -> list[Any]:
    """Return a value's code, settings and shapes. The names in stored runs depend on these."""
    if isinstance(value, tuple | list | Mapping):
        items = value.items() if isinstance(value, Mapping) else value
        return list(items) if len(value) <= _MOST_ITEMS else []
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, FunctionType):
        return _function_parts(value) if _is_user_code(value) else []
    if isinstance(value, type):
        members = (pair for pair in _user_members(value) if _is_structural_member(*pair))
        return [*members, *(base.__name__ for base in value.__mro__)]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value) or isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, Tensor):
        return [] if nn.parameter.is_lazy(value) else [*value.shape, value.requires_grad]
    if isinstance(value, nn.Module):
        settings = {k: v for k, v in vars(value).items() if k[0] != "_" and k != "training"}
        buffers = value.buffers(recurse=False) if isinstance(value, Surrogate) else ()
        numbers = [buffer.item() for buffer in buffers if not buffer.ndim]
        for name in _computed_weights(value) & settings.keys():
            settings[name] = nn.Parameter(settings[name].detach(), settings[name].requires_grad)
        return [type(value), settings, numbers, *value.parameters(False), *value.children()]
    # For any other object, use only its constructor arguments. The rest may be mutable state.
    code = getattr(type(value).__init__, "__code__", None)
    names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount] if code else ()
    attributes = getattr(value, "__dict__", {})
    parts = [type(value), *map(attributes.get, names)]
    # A DataModule's public settings are stable, because only a copy of it is ever set up.
    if hasattr(type(value), "train_dataloader"):
        settings = {
            k: x for k, x in attributes.items() if k[0] != "_" and isinstance(x, int | float | str)
        }
        return [*parts, settings, getattr(value, "hparams", None)]
    return parts


def _callback_parts(value: Any) -> list[Any]:
    """Return what determines the behaviour of a callback, or of a value that one holds."""
    # Only training needs Lightning. Opening a run with live objects does not.
    from lightning import Callback, Trainer

    from abstain.training.module import AbstentionModule

    if isinstance(value, Trainer | AbstentionModule):  # left by an earlier training
        return []
    if isinstance(value, Callback):
        return [type(value), vars(value)]
    if isinstance(value, FunctionType) and not _is_user_code(value):
        # A library may keep a setting only in a closure, as EMAWeightAveraging does its decay.
        return [held for name, held in _variables(value) if name in value.__code__.co_freevars]
    return [*_structure(value), *_contents(value, METHOD)]


def _function_parts(function: FunctionType) -> list[Any]:
    """Return a function's code, its defaults, and the variables that it reads, except lists."""
    defaults = function.__defaults__, function.__kwdefaults__
    variables = (value for _, value in _variables(function) if not isinstance(value, list))
    return [function.__code__, *defaults, *variables]


def _computed_weights(module: nn.Module) -> set[str]:
    """Return the attributes that weight norm, spectral norm or pruning compute from parameters."""
    sources = (name for name, _ in module.named_parameters(recurse=False))
    names = {source.rpartition("_")[0] for source in sources}
    return {name for name in names if isinstance(vars(module).get(name), Tensor)}


def _is_structural_member(name: str, member: Any) -> bool:
    return isinstance(member, FunctionType) or not (name[0] == "_" or isinstance(member, list))


def _contents(value: Any, slot: Slot) -> list[Any]:
    """Return what else determines a value's behaviour, besides its `_structure`."""
    most_items = _MOST_ITEMS if slot is DATA else math.inf
    if isinstance(value, _PRINTABLE):
        return [repr(value)]
    if isinstance(value, Tensor) and _is_weight(value, slot):
        return []
    if isinstance(value, Tensor | np.ndarray | pd.Series | pd.DataFrame):
        return [_elements(value)] if math.prod(value.shape) <= most_items else []
    if isinstance(value, tuple | list | Mapping):
        items = value.items() if isinstance(value, Mapping) else value
        return list(items) if _MOST_ITEMS < len(value) <= most_items else []
    if isinstance(value, FunctionType):
        return _lists_read_by(value) if _is_user_code(value) else []
    if isinstance(value, type):
        return _class_contents(value)
    if isinstance(value, nn.Module):
        return _module_contents(value, slot)
    if isinstance(value, property):
        return [value.fget]
    if isinstance(value, cached_property):
        return [value.func]
    if isinstance(value, SimpleNamespace | Namespace):
        return [vars(value)]
    if inspect.ismethod(value):
        return [value.__self__]
    return []


def _is_weight(tensor: Tensor, slot: Slot) -> bool:
    """Return whether a tensor is learnt, or computed from one that is.

    A frozen parameter is a weight in a backbone, but a constant in a method.
    """
    if tensor.requires_grad or nn.parameter.is_lazy(tensor):
        return True
    return isinstance(tensor, nn.Parameter) and slot is not METHOD


def _elements(array: Tensor | np.ndarray | pd.Series | pd.DataFrame) -> Any:
    """Return a checksum of an array's numbers, or its elements if they are Python objects."""
    if isinstance(array, Tensor):
        dense = array.detach().cpu().to_dense()
        array = (dense.double() if dense.is_floating_point() else dense).numpy(force=True)
    values = np.asarray(array)
    if values.dtype == object:
        return values.tolist()
    return hashlib.sha256(values.tobytes()).hexdigest(), values.shape, str(values.dtype)


def _lists_read_by(function: FunctionType) -> list[Any]:
    logs = _log_names([function])
    variables = _variables(function)
    return [value for name, value in variables if isinstance(value, list) and name not in logs]


def _class_contents(definition: type) -> list[Any]:
    """Return a class's lists, and its members with a leading underscore."""
    members = _user_members(definition)
    logs = _log_names(member for _, member in members if isinstance(member, FunctionType))
    return [
        (name, member)
        for name, member in members
        if not _is_structural_member(name, member)
        and not name.startswith(("__", "_abc_"))
        and name not in logs
    ]


def _module_contents(module: nn.Module, slot: Slot) -> list[Any]:
    """Return a module's attributes with a leading underscore, and in a method also its buffers.

    The buffers of a backbone are weights, which its run stores.
    """
    contents: list[Any] = []
    if _is_user_code(type(module)):
        attributes = vars(module).items()
        contents += [(k, x) for k, x in attributes if k[0] == "_" and k not in _MODULE_INTERNALS]
    if slot is METHOD:
        buffers = module.buffers(recurse=False)
        # A Surrogate's single numbers are part of its structure.
        contents += [x for x in buffers if x.ndim or not isinstance(module, Surrogate)]
    return contents


def _variables(function: FunctionType) -> list[tuple[str, Any]]:
    """Return the name and value of each global and closure variable that a function reads."""
    code = function.__code__
    names = (op.argval for op in _instructions(code) if op.opname == "LOAD_GLOBAL")
    variables = [(name, function.__globals__.get(name)) for name in names]
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # the enclosing function has not assigned the variable
            variables.append((name, cell.cell_contents))
    return variables


def _log_names(functions: Iterable[FunctionType]) -> set[Any]:
    """Return the names that these functions append to. Such a log grows during a run."""
    return {
        loaded.argval
        for function in functions
        for loaded, following in pairwise(_instructions(function.__code__))
        if following.argval in ("append", "extend")
    }


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    """Yield the instructions of some code, and then those of the functions that it defines."""
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)


def _user_members(definition: type) -> list[tuple[str, Any]]:
    """Return the members that a class and its bases define in the user's code."""
    bases = filter(_is_user_code, definition.__mro__)
    return [pair for base in bases for pair in vars(base).items()]


def _is_user_code(definition: type | FunctionType) -> bool:
    module = definition.__module__
    if module == "__main__" or module not in sys.modules:
        return True
    path = getattr(sys.modules[module], "__file__", None)
    return bool(path) and not is_installed(Path(str(path)))
