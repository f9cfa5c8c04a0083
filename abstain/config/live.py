"""Live objects: Python objects that a caller passes in, and that have no import path.

A config refers to one as `<live DIGEST>.Name`, and only that name is stored. The name resolves to
the object only inside a `handed_in` block. In a sweep, an object that reads weights is named
`<live DIGEST_WEIGHTS>.Name`, so that other weights make other trials.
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
CALLBACKS_KEY = "live_callbacks"  # in `trainer`: one live name for all the live callbacks
RESET_KEY = "reset callbacks"  # among the objects of `handed_in`, and never in a config
_PREFIX = re.compile(r"<live (\w+)>\.")
_DIGEST_AND_NAME = re.compile(_PREFIX.pattern + "(.*)")
_WEIGHTS = re.compile(r"_\w+(?=>\.)")
_LIVE_OBJECTS = ContextVar[Mapping[str, Any]]("handed")


def live_name(name: str, digest: str) -> str:
    return f"<live {digest}>.{name}"


def without_weights(name: str) -> str:
    """Return a name without its digest of weights, if it has one.

    >>> without_weights("<live 0123abcd_4567ef01>.my_net")
    '<live 0123abcd>.my_net'
    """
    return _WEIGHTS.sub("", name)


def is_live(name: Any) -> bool:
    return isinstance(name, str) and bool(_PREFIX.match(name))


def shown_name(name: str) -> str:
    """Return a class's name as results show it, without the `<live DIGEST>.` prefix."""
    return _PREFIX.sub("", name)


def with_shown_names(runs: Sequence[Settings]) -> list[Settings]:
    """Return the runs' settings with the names of live objects shortened for display.

    A name keeps its digest only if another live object or a built-in class has the same name.
    """
    live = {value for run in runs for value in run.values() if is_live(value)}
    counts = Counter([*map(shown_name, live), *METHOD.builtin, *BACKBONE.builtin, *DATA.builtin])
    shown = {}
    for name in live:
        if counts[shown_name(name)] == 1:
            shown[name] = shown_name(name)
        else:
            shown[name] = _DIGEST_AND_NAME.sub(r"\2 (\1)", name)
    return [{k: shown[v] if is_live(v) else v for k, v in run.items()} for run in runs]


def has_live(config: Mapping[str, Any]) -> bool:
    """Return whether a config refers to any live object."""
    if TRAINER_KEY in config["trainer"]:
        return True
    return bool(live_names_in(config))


def live_names_in(config: Mapping[str, Any]) -> set[str]:
    """Return the names of the live classes, functions and instances in a config, or in flags."""
    return {value for _, value in leaves(config, ()) if is_live(value)}


def has_part(trainer: Mapping[str, Any], key: str) -> bool:
    """Return whether the `trainer` section sets `key` (`callbacks` or `logger`), live or not."""
    return bool(trainer.get(key) or trainer.get(TRAINER_KEY, {}).get(key))


@contextmanager
def handed_in(objects: Mapping[str, Any]) -> Iterator[None]:
    """Make live objects available to `find_live` inside this block.

    Args:
        objects: the class or function for each live name. `TRAINER_KEY` maps to a function that
            returns the Trainer's live callbacks and loggers, and `RESET_KEY` to one that resets
            those callbacks.
    """
    token = _LIVE_OBJECTS.set(objects)
    try:
        yield
    finally:
        _LIVE_OBJECTS.reset(token)


def reset_callbacks(trainer: Mapping[str, Any]) -> None:
    """Put any live callbacks of the `trainer` section back into their state before training."""
    if TRAINER_KEY in trainer:
        find_live("callbacks", RESET_KEY)()


def table_key(name: str) -> str:
    """Return the key of the function that saves the live data `name` as a table.

    Only Hugging Face's data has one. Given the target column or None, it returns `data.*` flags.
    """
    return f"{name} table"


def table_saver(name: Any) -> Callable[[str | None], dict[str, str]] | None:
    """Return the function that `table_key` describes, if `name` is live data that has one."""
    return _LIVE_OBJECTS.get({}).get(table_key(name)) if is_live(name) else None


def find_live(key: str, name: str) -> Callable[..., Any]:
    """Return the live object called `name`. `key` is its config key, for the error message."""
    objects = _LIVE_OBJECTS.get({})
    if name not in objects:
        argument = key.removeprefix("model.").partition(".")[0]
        what = f"{argument} {shown_name(name)}" if is_live(name) else "callbacks or logger"
        raise InputError(
            f"this needs the live {what}, a Python object that is not stored in the run's folder. "
            "To train, pass it again to abstain.fit or abstain.sweep. To use the model, pass it as "
            "in abstain.open_run(folder, method=..., backbone=...)."
        )
    live_object: Callable[..., Any] = objects[name]
    return live_object
