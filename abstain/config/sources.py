"""The user's own source files behind a config, so that a run notices an edit."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from abstain.config.imports import named_modules


def own_sources(config: Any) -> dict[str, Path]:
    """Find the modules that an imported config names, and all that those import at their top.

    Installed packages are left out.
    """
    sources: dict[str, Path] = {}
    waiting = list(named_modules(config))
    while waiting:
        module = sys.modules.get(name := waiting.pop())
        path = Path(getattr(module, "__file__", None) or "")
        if module and name not in sources and path.suffix == ".py" and not is_installed(path):
            sources[name] = path
            waiting += _imports(path, module.__package__)
    return sources


def source_checksums(config: Any) -> dict[str, str]:
    return {
        name: hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
        for name, path in sorted(own_sources(config).items())
    }


def is_installed(path: Path) -> bool:
    homes = {Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1]}
    return bool(homes & set(path.parents) or {"site-packages", "dist-packages"} & set(path.parts))


def _imports(path: Path, package: str | None) -> Iterator[str]:
    for statement in ast.parse(path.read_bytes()).body:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            module = resolve_name("." * statement.level + (statement.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in statement.names))
