"""A digest of a live object's code and settings, so that a run notices when they have changed.

The digest leaves out weights, because a script that rebuilds its network must still be able to
resume its run.
"""

import dis
import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path, PurePath
from types import CodeType, FunctionType
from typing import Any

from torch import Tensor, nn

from abstain.config.sources import is_installed
from abstain.losses.surrogate import Surrogate

_SCALARS = (bool, int, float, str, bytes, PurePath, type(None))
_MOST_ITEMS = 1000  # a longer collection is data, which has its own checksum


def digest_of(value: Any) -> str:
    return hashlib.sha256("\0".join(_tokens(value, {})).encode()).hexdigest()[:8]


def _tokens(value: Any, seen: dict[int, Any]) -> Iterator[str]:
    """Yield the strings to hash for a value and, recursively, for its parts."""
    if isinstance(value, _SCALARS):
        yield repr(value)
    elif isinstance(value, frozenset | set):
        yield from sorted("".join(_tokens(member, seen)) for member in value)
    elif id(value) not in seen:
        seen[id(value)] = value  # keep a reference, so that no other object can reuse its id
        yield getattr(value, "__name__", "") if callable(value) else ""
        for part in _parts(value):
            yield from _tokens(part, seen)


def _parts(value: Any) -> list[Any]:
    """Return the components of a value that contribute to its digest."""
    if isinstance(value, tuple | list | Mapping):
        items = value.items() if isinstance(value, Mapping) else value
        return list(items) if len(value) <= _MOST_ITEMS else []
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, FunctionType):
        return _function_parts(value) if _is_user_code(value) else []
    if isinstance(value, type):
        namespaces = (vars(base) for base in value.__mro__ if _is_user_code(base))
        members = (
            pair
            for namespace in namespaces
            for pair in namespace.items()
            if _is_hashed_member(*pair)
        )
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


def _function_parts(function: FunctionType) -> list[Any]:
    """Return a function's code, its defaults, and the globals and closure variables that it reads.

    Variables that are lists are left out, because they are often logs that grow during a run.
    """
    variables = [function.__globals__.get(name) for name in _global_names(function.__code__)]
    variables += [cell.cell_contents for cell in function.__closure__ or ()]
    defaults = function.__defaults__, function.__kwdefaults__
    return [function.__code__, *defaults, *(x for x in variables if not isinstance(x, list))]


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        yield from _global_names(inner) if isinstance(inner, CodeType) else ()


def _is_hashed_member(name: str, member: Any) -> bool:
    return isinstance(member, FunctionType) or not (name[0] == "_" or isinstance(member, list))


def _is_user_code(definition: type | FunctionType) -> bool:
    module = definition.__module__
    if module == "__main__" or module not in sys.modules:
        return True
    path = getattr(sys.modules[module], "__file__", None)
    return bool(path) and not is_installed(Path(str(path)))
