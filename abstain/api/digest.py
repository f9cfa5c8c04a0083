"""A digest of a live object's code and settings, so that a run notices when they have changed.

Weights are no part of it: a script that builds its network anew must still resume its run.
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
    return hashlib.sha256("\0".join(_words(value, {})).encode()).hexdigest()[:8]


def _words(value: Any, seen: dict[int, Any]) -> Iterator[str]:
    if isinstance(value, _SCALARS):
        yield repr(value)
    elif isinstance(value, frozenset | set):
        yield from sorted("".join(_words(each, seen)) for each in value)
    elif id(value) not in seen:
        seen[id(value)] = value  # held, or another object could get its id
        yield getattr(value, "__name__", "") if callable(value) else ""
        for part in _parts(value):
            yield from _words(part, seen)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, tuple | list | Mapping):
        items = value.items() if isinstance(value, Mapping) else value
        return list(items) if len(value) <= _MOST_ITEMS else []
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, value.co_consts]
    if isinstance(value, FunctionType):
        return _of_function(value) if _is_own(value) else []
    if isinstance(value, type):
        own = (vars(each) for each in value.__mro__ if _is_own(each))
        members = (pair for each in own for pair in each.items() if _counts(*pair))
        return [*members, *(each.__name__ for each in value.__mro__)]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value) or isinstance(value, staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, Tensor):
        return [] if nn.parameter.is_lazy(value) else [*value.shape, value.requires_grad]
    if isinstance(value, nn.Module):
        settings = {k: v for k, v in vars(value).items() if k[0] != "_" and k != "training"}
        buffers = value.buffers(recurse=False) if isinstance(value, Surrogate) else ()
        numbers = [each.item() for each in buffers if not each.ndim]
        return [type(value), settings, numbers, *value.parameters(False), *value.children()]
    # Of any other object, only what its constructor took: the rest may be state.
    code = getattr(type(value).__init__, "__code__", None)
    names = code.co_varnames[1 : code.co_argcount + code.co_kwonlyargcount] if code else ()
    held = getattr(value, "__dict__", {})
    found = [type(value), *map(held.get, names)]
    if hasattr(type(value), "train_dataloader"):  # a DataModule, whose copy alone gets set up
        settings = {
            k: x for k, x in held.items() if k[0] != "_" and isinstance(x, int | float | str)
        }
        return [*found, settings, getattr(value, "hparams", None)]
    return found


def _of_function(function: FunctionType) -> list[Any]:
    """Return its code, and what it reads from around it, but for lists, which tend to be logs."""
    around = [function.__globals__.get(name) for name in _global_names(function.__code__)]
    around += [cell.cell_contents for cell in function.__closure__ or ()]
    defaults = function.__defaults__, function.__kwdefaults__
    return [function.__code__, *defaults, *(x for x in around if not isinstance(x, list))]


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        yield from _global_names(inner) if isinstance(inner, CodeType) else ()


def _counts(name: str, member: Any) -> bool:
    return isinstance(member, FunctionType) or not (name[0] == "_" or isinstance(member, list))


def _is_own(definition: type | FunctionType) -> bool:
    if (module := definition.__module__) == "__main__" or module not in sys.modules:
        return True
    path = getattr(sys.modules[module], "__file__", None)
    return bool(path) and not is_installed(Path(str(path)))
