"""Live objects in a config: those that a caller hands in, and no import path leads to.

A config names one as `<live DIGEST>.Name`. That name is all that is stored, and it means the object
only while a caller has it `handed_in`.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from abstain.config.identity import Settings, leaves
from abstain.config.slots import BACKBONE, DATA, METHOD
from abstain.runtime.errors import InputError

TRAINER_KEY = "live"  # in `trainer`: the names of the live callbacks and loggers
_PREFIX = re.compile(r"<live (\w+)>\.")
_PARTS = re.compile(_PREFIX.pattern + "(.*)")
_HANDED = ContextVar[Mapping[str, Any]]("handed")


def live_name(name: str, digest: str) -> str:
    return f"<live {digest}>.{name}"


def is_live(name: Any) -> bool:
    return isinstance(name, str) and bool(_PREFIX.match(name))


def shown_name(name: str) -> str:
    """Return what a result calls a class."""
    return _PREFIX.sub("", name)


def with_shown_names(runs: Sequence[Settings]) -> list[Settings]:
    """Return these settings as a table shows them. Only namesakes keep their digests."""
    live = {value for run in runs for value in run.values() if is_live(value)}
    names = Counter([*map(shown_name, live), *METHOD.builtin, *BACKBONE.builtin, *DATA.builtin])
    shown = {
        name: shown_name(name) if names[shown_name(name)] == 1 else _PARTS.sub(r"\2 (\1)", name)
        for name in live
    }
    return [{k: shown[v] if is_live(v) else v for k, v in run.items()} for run in runs]


def has_live(config: Mapping[str, Any]) -> bool:
    return TRAINER_KEY in config["trainer"] or any(is_live(x) for _, x in leaves(config, ()))


def has_part(trainer: Mapping[str, Any], key: str) -> bool:
    """Return whether the Trainer gets any `callbacks`, or any `logger`, by name or live."""
    return bool(trainer.get(key) or trainer.get(TRAINER_KEY, {}).get(key))


@contextmanager
def handed_in(objects: Mapping[str, Any]) -> Iterator[None]:
    """Let each name stand for its class or function, and `TRAINER_KEY` for the Trainer's parts."""
    before = _HANDED.set(objects)
    try:
        yield
    finally:
        _HANDED.reset(before)


def find_live(key: str, name: str) -> Callable[..., Any]:
    if name not in (handed := _HANDED.get({})):
        argument = key.removeprefix("model.").partition(".")[0]
        what = f"{argument} {shown_name(name)}" if is_live(name) else "callbacks or logger"
        raise InputError(
            f"this needs the live {what}, which no folder stores. Hand that in again in Python: "
            "to abstain.fit or abstain.sweep for training, and for using the model as in "
            "abstain.open_run(folder, method=..., backbone=...)."
        )
    found: Callable[..., Any] = handed[name]
    return found
