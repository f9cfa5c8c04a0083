"""Finding the class that a spec names, and deciding whose code may run."""

import hashlib
import inspect
import sys
import sysconfig
from collections.abc import Collection, Iterable, Iterator
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from abstain.errors import InputError, unknown
from abstain.specs import Spec
from abstain.specs.slots import Slot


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


def _named_modules(value: Any) -> Iterator[str]:
    """The modules that building from this part of a config could import, without importing any.

    Any dotted text counts if it starts with a module, since a Callable may be given as bare text.
    """
    if isinstance(value, dict):
        for key, item in value.items():
            if key == "class_path" and "." in str(item):
                yield str(item).rpartition(".")[0]
            else:
                yield from _named_modules(item)
    elif isinstance(value, list):
        for item in value:
            yield from _named_modules(item)
    elif isinstance(value, str):
        for word in "".join(c if c.isalnum() or c in "._" else " " for c in value).split():
            top, dot, _ = word.partition(".")
            if dot and top.isidentifier() and (top in sys.modules or find_spec(top)):
                yield word.rpartition(".")[0]


def require_trust(specs: list[Spec], trusted: Collection[str]) -> None:
    """Refuse specs from a run folder that would import a module which the user has not named."""
    doubtful = {
        module.partition(".")[0]
        for module in _named_modules(specs)
        if not any(f"{module}.".startswith(f"{name}.") for name in trusted)
    }
    if doubtful:
        flags = " ".join(f"--trust {module}" for module in sorted(doubtful))
        raise InputError(
            f"this run needs code from outside abstain, which would run on your machine. "
            f"If you trust it, add {flags}."
        )


def own_sources(config: Any) -> dict[str, Path]:
    """The user's source files behind a config whose classes have been imported.

    These are the modules that it names, and those whose names they import, as far as these are
    not installed packages.
    """
    installed = [sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")]
    installed.append(str(Path(__file__).parents[1]))
    sources: dict[str, Path] = {}
    waiting = list(_named_modules(config))
    while waiting:
        module = sys.modules.get(name := waiting.pop())
        file = getattr(module, "__file__", None)
        if name in sources or not file or not (path := Path(file)).is_file():
            continue
        if {"site-packages", "dist-packages"} & set(path.parts):
            continue
        if not any(path.is_relative_to(folder) for folder in installed):
            sources[name] = path
            homes = map(inspect.getmodule, list(vars(module).values()))
            waiting += [home.__name__ for home in homes if home]
    return sources


def source_checksums(config: Any) -> dict[str, str]:
    return {
        name: hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
        for name, path in sorted(own_sources(config).items())
    }
