"""Importing the class that a spec names, and deciding which modules a saved run may import."""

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
from abstain.config.slots import BACKBONE, DATA, METHOD, MOVED, RISK, UNTRAINED, Slot
from abstain.runtime.errors import InputError, unknown_name

# The arguments of these data classes are paths and free text. They never refer to code.
_CLASSES_WITHOUT_CODE = [name for name in DATA.builtin if name != "dataset"] + list(UNTRAINED)
# These keys hold class labels, column names or folders. They never refer to code.
_KEYS_WITHOUT_CODE = ("positive", "costs", "expert", "held_out", "init_from", "extend")


def search_in(folders: Iterable[str | Path]) -> None:
    """Append folders to `sys.path`. They go last, so that they never hide an installed package."""
    for folder in folders:
        absolute = str(Path(folder).resolve())
        if absolute not in sys.path:
            sys.path.append(absolute)


def find_class(slot: Slot, name: str) -> Any:
    """Import the class or factory function that `name`, a short name or class path, refers to."""
    if is_live(name):
        return find_live(slot.key, name)
    paths = {**slot.builtin, **slot.unlisted}
    if slot.library and slot.base:
        base = resolve_name(slot.base)
        for short, member in inspect.getmembers(import_module(slot.library), inspect.isclass):
            if issubclass(member, base) and member is not base and not short.startswith("_"):
                paths[short] = f"{slot.library}.{short}"
    if name not in paths and "." not in name:
        if not paths:
            raise InputError(f"{slot.key} must be a class path, module.Class, got {name!r}.")
        raise unknown_name(slot.key, name, paths, ", or give a class path, module.Class")

    target = _import(slot, paths.get(name) or MOVED.get(name, name))
    is_subclass = inspect.isclass(target) and (
        not slot.base or issubclass(target, resolve_name(slot.base))
    )
    if not is_subclass and not inspect.isfunction(target):
        raise InputError(f"{slot.key}: {name} must be a subclass of {slot.base or 'object'}.")
    return target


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
        classes = (class_name for class_name, _ in inspect.getmembers(module, inspect.isclass))
        raise unknown_name(f"class in {getattr(module, '__file__', module_name)}:", name, classes)
    return getattr(module, name)


def import_named(config: Any) -> None:
    """Import the modules that a resolved config names. Missing ones are reported when building."""
    for name in named_modules(config):
        with suppress(ModuleNotFoundError):
            import_module(name)


def named_modules(value: Any) -> Iterator[str]:
    """Yield the modules that building this part of a config could import, without importing them.

    Any dotted string counts if it starts with a module's name, because a Callable argument may be
    given as a plain string.
    """
    if isinstance(value, dict) and value.get("class_path") not in _CLASSES_WITHOUT_CODE:
        for key, item in value.items():
            if key == "class_path" and "." in str(item):
                if not (is_live(item) or _is_builtin(str(item))):
                    yield str(item).rpartition(".")[0]
            elif key not in _KEYS_WITHOUT_CODE:
                yield from named_modules(item)
    elif isinstance(value, list):
        for item in value:
            yield from named_modules(item)
    elif isinstance(value, str):
        for word in "".join(c if c.isalnum() or c in "._" else " " for c in value).split():
            package, dot, _ = word.partition(".")
            if dot and package.isidentifier() and (package in sys.modules or find_spec(package)):
                yield word.rpartition(".")[0]


def _is_builtin(path: str) -> bool:
    """Return whether `path` is the full import path of a built-in class that has a short name."""
    module, _, name = path.rpartition(".")
    slots = (METHOD, RISK, BACKBONE, DATA)
    paths = (builtin for slot in slots for builtin in slot.builtin.values())
    same_name = (builtin for builtin in paths if builtin.endswith(f".{name}"))
    return path in MOVED or any(resolve_name(builtin).__module__ == module for builtin in same_name)


def search_for_trusted(trusted: Collection[str], folders: Iterable[str]) -> None:
    """Add to the import path only those folders that hold a trusted module."""
    for folder in folders:
        packages = filter(str.isidentifier, (name.partition(".")[0] for name in trusted))
        if any(
            not find_spec(package) and PathFinder.find_spec(package, [folder])
            for package in packages
        ):
            search_in([folder])


def require_trust(specs: list[Spec], trusted: Collection[str]) -> None:
    """Refuse a saved run's specs if they would import a module that is not in `trusted`."""
    untrusted = {
        module.partition(".")[0]
        for module in named_modules(specs)
        if not any(f"{module}.".startswith(f"{name}.") for name in trusted)
    }
    if untrusted:
        flags = " ".join(f"--trust {module}" for module in sorted(untrusted))
        raise InputError(
            "this run needs code from outside abstain, which would run on your machine. "
            f"If you trust it, add {flags}."
        )
