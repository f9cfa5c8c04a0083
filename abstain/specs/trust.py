"""Deciding whose code a run folder may import."""

from collections.abc import Collection, Iterable
from importlib.machinery import PathFinder
from importlib.util import find_spec

from abstain.errors import InputError
from abstain.specs import Spec
from abstain.specs.imports import named_modules, search_in


def search_for_trusted(trusted: Collection[str], folders: Iterable[str]) -> None:
    """Search only a folder that holds a trusted module: any file in it may then be imported."""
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
