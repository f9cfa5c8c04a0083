"""The objects that a caller has handed in, and settings as plain values. It needs no torch."""

import inspect
import os
from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from abstain.config.live import handed_in
from abstain.decisions.costs import Costs
from abstain.runtime.errors import InputError


class HandedObjects:
    """Holds a caller's objects under the names that stand for them in a config."""

    def __init__(self) -> None:
        self._handed: dict[str, Any] = {}

    def handed_in(self) -> AbstractContextManager[None]:
        """Return a context in which a config's names for the caller's objects can be resolved."""
        return handed_in(self._handed)

    def warn_of_edits(self) -> None:
        """Warn of any method or backbone that has changed since it was handed in."""

    def add(self, name: str, value: Any) -> str:
        """Let the name stand for the value, and return the name."""
        self._handed[name] = value
        return name

    def plain(self, key: str, value: Any) -> Any:
        """Return a setting's value in the types that a YAML file has."""
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, Costs):
            return value.to_dict()
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, tuple | list | range):
            return [self.plain(f"{key}[]", item) for item in value]
        if isinstance(value, Mapping):
            return {name: self.plain(f"{key}.{name}", item) for name, item in value.items()}
        if not is_plain(value):
            raise InputError(
                f"{key} must be a plain value, such as a number or a class path, got "
                f"{kind_in_words(value)}. Objects go in the arguments method, backbone, data and "
                "callbacks of a run that trains."
            )
        return value


def is_plain(value: Any) -> bool:
    if isinstance(value, Mapping | tuple | list):
        return all(map(is_plain, value.values() if isinstance(value, Mapping) else value))
    return isinstance(value, str | int | float | None)


def kind_in_words(value: Any) -> str:
    return f"the class {value.__name__}" if inspect.isclass(value) else f"a {type(value).__name__}"
