"""Finding the class that a spec names."""

import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from abstain.errors import InputError, unknown
from abstain.specs.slots import OWN_DATA, Slot


def search_in(folders: Iterable[str | Path]) -> None:
    """Let class paths name modules in these folders, which never hide an installed package."""
    for folder in folders:
        if (absolute := str(Path(folder).resolve())) not in sys.path:
            sys.path.append(absolute)


def find_class(slot: Slot, name: str) -> Any:
    """The class, or a function that makes such an object."""
    paths = dict(slot.builtin)
    if slot.library and slot.base:
        base = resolve_name(slot.base)
        for short, member in inspect.getmembers(import_module(slot.library), inspect.isclass):
            if issubclass(member, base) and member is not base and not short.startswith("_"):
                paths[short] = f"{slot.library}.{short}"
    if name not in paths and "." not in name:
        if not paths:
            raise InputError(f"{slot.key} must be a class path, module.Class, got {name!r}.")
        raise unknown(slot.key, name, paths, ", or give a class path, module.Class")

    found = _import(slot, paths.get(name, name))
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
        raise unknown(f"class in {getattr(module, '__file__', module_name)}:", name, classes)
    return getattr(module, name)


def import_named(config: Any) -> None:
    """Those of a resolved config's modules that can be found. Building reports any other."""
    for name in named_modules(config):
        with suppress(ModuleNotFoundError):
            import_module(name)


def named_modules(value: Any) -> Iterator[str]:
    """The modules that building from this part of a config could import, without importing any.

    Any dotted text counts if it starts with a module, since a Callable may be given as bare text.
    """
    if isinstance(value, dict) and value.get("class_path") not in OWN_DATA:
        for key, item in value.items():
            if key == "class_path" and "." in str(item):
                yield str(item).rpartition(".")[0]
            elif key != "positive":  # names of classes
                yield from named_modules(item)
    elif isinstance(value, list):
        for item in value:
            yield from named_modules(item)
    elif isinstance(value, str):
        for word in "".join(c if c.isalnum() or c in "._" else " " for c in value).split():
            top, dot, _ = word.partition(".")
            if dot and top.isidentifier() and (top in sys.modules or find_spec(top)):
                yield word.rpartition(".")[0]
