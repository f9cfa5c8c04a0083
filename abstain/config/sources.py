"""Finding the user's source files that a config depends on, so that a run can detect edits."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from abstain.config.imports import named_modules


def user_sources(config: Any) -> dict[str, Path]:
    """Return the file of each module that a config names, by module name.

    Their top-level imports are followed recursively. Installed packages are left out. The config's
    modules must already be imported.
    """
    sources: dict[str, Path] = {}
    waiting = list(named_modules(config))
    while waiting:
        name = waiting.pop()
        module = sys.modules.get(name)
        path = Path(getattr(module, "__file__", None) or "")
        if module and name not in sources and path.suffix == ".py" and not is_installed(path):
            sources[name] = path
            waiting += _imports(path, module.__package__)
    return sources


def source_checksums(config: Any) -> dict[str, str]:
    """Return the SHA-256 of each of the user's source files, ignoring Windows line endings."""
    return {
        name: hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
        for name, path in sorted(user_sources(config).items())
    }


def is_installed(path: Path) -> bool:
    """Return whether a file belongs to the standard library, abstain or an installed package."""
    library_folders = {Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1]}
    return bool(
        library_folders & set(path.parents) or {"site-packages", "dist-packages"} & set(path.parts)
    )


def _imports(path: Path, package: str | None) -> Iterator[str]:
    """Yield every name in a file's top-level imports that could be a module."""
    for statement in ast.parse(path.read_bytes()).body:
        if isinstance(statement, ast.Import):
            yield from (alias.name for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            module = resolve_name("." * statement.level + (statement.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in statement.names))
