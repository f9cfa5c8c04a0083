"""The Lightning callbacks and loggers that a caller passes to `fit` or `sweep`.

A callback can change what is trained, so it is part of a run's identity. A logger is not.
"""

import weakref
from collections.abc import Iterable
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from abstain.api.digest import callback_digest_of, short_hash
from abstain.api.handed import HandedObjects, kind_in_words
from abstain.api.run import Folder
from abstain.config.live import CALLBACKS_KEY, RESET_KEY, TRAINER_KEY, live_name, shown_name
from abstain.config.trainer import listed
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, warn

if TYPE_CHECKING:
    from lightning import Callback


@dataclass(frozen=True)
class _Snapshot:
    """A callback as it was before training changed it.

    `attributes` is a shallow copy, so that a list in which the callback logs keeps its entries.
    """

    digest: str
    attributes: dict[str, Any]
    state_dict: dict[str, Any]

    def restore(self, callback: "Callback") -> None:
        vars(callback).clear()
        vars(callback).update(self.attributes)
        callback.load_state_dict(deepcopy(self.state_dict))


# By the id of each callback that has trained: its digest afterwards, and its snapshot from before.
_USED: dict[int, tuple[str, _Snapshot]] = {}


class TrainerParts(AbstractContextManager["TrainerParts"]):
    """The callbacks and loggers of one call, each a class path, a spec or an object.

    It is also the context in which the call trains.
    """

    def __init__(self, callbacks: Any, logger: Any) -> None:
        self._named: dict[str, list[Any]] = {}
        self._live: dict[str, list[Any]] = {}
        self._add("callbacks", callbacks, "lightning.Callback")
        self._add("logger", logger, "lightning.pytorch.loggers.Logger")
        self._callbacks = self._live.get("callbacks", [])
        self._snapshots = [_snapshot_of(callback) for callback in self._callbacks]

    def __exit__(self, *exception: object) -> None:
        for callback, snapshot in zip(self._callbacks, self._snapshots, strict=True):
            _USED[id(callback)] = callback_digest_of(callback), snapshot
            weakref.finalize(callback, _USED.pop, id(callback), None)

    def reset(self) -> None:
        """Put the callbacks back into their state before any training."""
        for callback, snapshot in zip(self._callbacks, self._snapshots, strict=True):
            snapshot.restore(callback)

    def register_with(self, handed: HandedObjects) -> None:
        handed.add(TRAINER_KEY, lambda: self._live)
        handed.add(RESET_KEY, self.reset)

    def flags(
        self, stored: Iterable[Run], run_dir: Folder | None = None, extend: Folder | None = None
    ) -> dict[str, Any]:
        """Return the flags that stand for these callbacks and loggers.

        Args:
            stored: the runs and trials in the folders that the call uses.
            run_dir: the run's folder, if the caller has named it.
            extend: the run that the call extends.
        """
        name = self._name(stored)
        if extend and Run(Path(extend)).finished:
            name = _name_in_extension(_stored_name(Run(Path(extend))), name)
        if run_dir:
            name = _name_in_named_run(Run(Path(run_dir)), name)
        flags: dict[str, Any] = {f"trainer.{key}": parts for key, parts in self._named.items()}
        classes = {key: _class_names(parts) for key, parts in self._live.items()}
        return flags | {f"trainer.{TRAINER_KEY}": classes or None, f"trainer.{CALLBACKS_KEY}": name}

    def _add(self, key: str, argument: Any, base: str) -> None:
        for part in listed(argument):
            if isinstance(part, str | dict):
                self._named.setdefault(key, []).append(part)
            elif isinstance(part, resolve_name(base)):
                self._live.setdefault(key, []).append(part)
            else:
                raise InputError(f"{key} must be of the kind {base}, got {kind_in_words(part)}.")

    def _name(self, stored: Iterable[Run]) -> str | None:
        """Return the live name of all the callbacks together, if they need one."""
        classes = _class_names(self._callbacks)
        if not classes:
            return None
        if any(_has_only_class_names(run, classes) for run in stored):
            warn(
                "an earlier release began this training, and did not record the settings of its "
                "callbacks. If you have changed those, train in a new folder."
            )
            return None
        digests = " ".join(snapshot.digest for snapshot in self._snapshots)
        return live_name("+".join(classes), short_hash(digests))


def _snapshot_of(callback: "Callback") -> _Snapshot:
    """Return a callback's snapshot, from before any earlier call, unless it was edited since."""
    digest = callback_digest_of(callback)
    digest_after_use, earlier = _USED.get(id(callback), (None, None))
    if earlier and digest == digest_after_use:
        return earlier
    return _Snapshot(digest, dict(vars(callback)), deepcopy(callback.state_dict()))


def _name_in_extension(earlier: str | None, current: str | None) -> str | None:
    """Return a name for the callbacks of an earlier run, followed by those of its extension."""
    if earlier == current:
        return current
    label = " then ".join(shown_name(name or "none") for name in (earlier, current))
    return live_name(label, short_hash(f"{earlier} {current}"))


def _name_in_named_run(run: Run, current: str | None) -> str | None:
    """Let an unfinished run resume with other callbacks, under the name that it began with."""
    if not run.started or run.finished or _stored_name(run) == current:
        return current
    warn(
        f"the run in {run.folder} began with other callbacks, and resumes with those that you "
        "passed. To use them from the first epoch, give a new run_dir."
    )
    return _stored_name(run)


def _stored_name(run: Run) -> str | None:
    name: str | None = run.config().get("trainer", {}).get(CALLBACKS_KEY)
    return name


def _class_names(parts: Iterable[Any]) -> list[str]:
    return [type(part).__name__ for part in parts]


def _has_only_class_names(run: Run, classes: list[str]) -> bool:
    """Return whether release 0.2.0 trained a run with live callbacks of these classes."""
    if not run.is_from_earlier_release():
        return False
    live = run.config().get("trainer", {}).get(TRAINER_KEY, {})
    return bool(live.get("callbacks") == classes)
