"""Importing the class that a spec names, and deciding whose code a run folder may import."""

import inspect
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from abstain.config import Spec
from abstain.config.live import find_live, is_live
from abstain.config.slots import BACKBONE, DATA, METHOD, MOVED, RISK, SCORES, Slot
from abstain.runtime.errors import InputError, unknown_name

# The arguments of these are paths and a user's own words, and never name code.
_PLAIN = [name for name in DATA.builtin if name != "dataset"] + [SCORES]
# Names of classes and columns, and folders.
_NO_CODE = ("positive", "costs", "expert", "held_out", "init_from", "extend")


def search_in(folders: Iterable[str | Path]) -> None:
    """Let class paths name modules in these folders, which never hide an installed package."""
    for folder in folders:
        if (absolute := str(Path(folder).resolve())) not in sys.path:
            sys.path.append(absolute)


def find_class(slot: Slot, name: str) -> Any:
    """Import the class, or factory function, that a slot's short name or class path means."""
    if is_live(name):
        return find_live(slot.key, name)
    paths = dict(slot.builtin)
    if slot.library and slot.base:
        base = resolve_name(slot.base)
        for short, member in inspect.getmembers(import_module(slot.library), inspect.isclass):
            if issubclass(member, base) and member is not base and not short.startswith("_"):
                paths[short] = f"{slot.library}.{short}"
    if name not in paths and "." not in name:
        if not paths:
            raise InputError(f"{slot.key} must be a class path, module.Class, got {name!r}.")
        raise unknown_name(slot.key, name, paths, ", or give a class path, module.Class")

    found = _import(slot, paths.get(name) or MOVED.get(name, name))
    derives = inspect.isclass(found) and (
        not slot.base or issubclass(found, resolve_name(slot.base))
    )
    if not derives and not inspect.isfunction(found):
        raise InputError(f"{slot.key}: {name} must be a subclass of {slot.base or 'object'}.")
    return found


def _import(slot: Slot, path: str) -> Any:
    module_name, _, name = path.rpartition(".")
    if name == "py" or not all(part.isidentifier() for part in path.split(".")):
        raise InputError(f"{slot.key} must be a class path such as my_file.MyClass, got {path!r}.")
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise  # the module is there, and one of its own imports failed
        raise InputError(
            f"{slot.key}: there is no module {error.name}. Put its file beside the config or in "
            "the working folder, or install it."
        ) from None
    if not hasattr(module, name):
        classes = (each for each, _ in inspect.getmembers(module, inspect.isclass))
        raise unknown_name(f"class in {getattr(module, '__file__', module_name)}:", name, classes)
    return getattr(module, name)


def import_named(config: Any) -> None:
    """Import those of a resolved config's modules that exist. Building reports any other."""
    for name in named_modules(config):
        with suppress(ModuleNotFoundError):
            import_module(name)


def named_modules(value: Any) -> Iterator[str]:
    """Yield the modules that building from this part of a config could import. It imports none.

    Any dotted text counts if it starts with a module, since a Callable may be given as bare text.
    """
    if isinstance(value, dict) and value.get("class_path") not in _PLAIN:
        for key, item in value.items():
            if key == "class_path" and "." in str(item):
                if not (is_live(item) or _is_builtin(str(item))):
                    yield str(item).rpartition(".")[0]
            elif key not in _NO_CODE:
                yield from named_modules(item)
    elif isinstance(value, list):
        for item in value:
            yield from named_modules(item)
    elif isinstance(value, str):
        for word in "".join(c if c.isalnum() or c in "._" else " " for c in value).split():
            top, dot, _ = word.partition(".")
            if dot and top.isidentifier() and (top in sys.modules or find_spec(top)):
                yield word.rpartition(".")[0]


def _is_builtin(path: str) -> bool:
    """Return whether this is the long path of a class that has a short name."""
    module, _, name = path.rpartition(".")
    paths = (each for slot in (METHOD, RISK, BACKBONE, DATA) for each in slot.builtin.values())
    named = (each for each in paths if each.endswith(f".{name}"))
    return path in MOVED or any(resolve_name(each).__module__ == module for each in named)


def search_for_trusted(trusted: Collection[str], folders: Iterable[str]) -> None:
    """Add to the import path only those folders that hold a trusted module."""
    for folder in folders:
        tops = filter(str.isidentifier, (name.partition(".")[0] for name in trusted))
        if any(not find_spec(top) and PathFinder.find_spec(top, [folder]) for top in tops):
            search_in([folder])


def require_trust(specs: list[Spec], trusted: Collection[str]) -> None:
    """Refuse specs from a run folder that would import a module which the user has not named."""
    doubtful = {
        module.partition(".")[0]
        for module in named_modules(specs)
        if not any(f"{module}.".startswith(f"{name}.") for name in trusted)
    }
    if doubtful:
        flags = " ".join(f"--trust {module}" for module in sorted(doubtful))
        raise InputError(
            "this run needs code from outside abstain, which would run on your machine. "
            f"If you trust it, add {flags}."
        )
