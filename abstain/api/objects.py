"""Converting the Python objects that a caller passes into names that a config can hold."""

import inspect
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import copy
from functools import cache, cached_property, partial
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np
from torch import Tensor, nn
from torch.utils.data import Dataset

from abstain.api.digest import digest_of, short_hash, structure_digest_of, weights_digest_of
from abstain.api.handed import HandedObjects, is_plain, kind_in_words
from abstain.config.live import (
    find_live,
    live_name,
    live_names_in,
    shown_name,
    table_key,
    without_weights,
)
from abstain.config.slots import BACKBONE, DATA, LR_SCHEDULER, METHOD, OPTIMIZER, Slot
from abstain.losses.copying import copy_module
from abstain.losses.surrogate import Surrogate, cost_of
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, warn
from abstain.tables.hugging_face import is_dataset

_SLOTS = {slot.key: slot for slot in (METHOD, BACKBONE, DATA, OPTIMIZER, LR_SCHEDULER)}
_EXPECTED = {
    "method": "a name, a Surrogate such as AdditiveCS(0.2), or a class or function that makes one",
    "model.backbone": "a name, an nn.Module, or a class or function that makes one",
    "data": "a name, a LightningDataModule, a Dataset, or a class or function that makes one",
    "optimizer": "a name, or a class or function that makes an optimizer from `params`",
    "lr_scheduler": "a name, or a class or function that makes a schedule from `optimizer`",
}


class Objects(HandedObjects):
    """Registers the live objects of one API call under names that a config can refer to.

    Args:
        folders: the runs or sweeps that the call names. If release 0.2.0 made one, its objects keep
            the names that they have there.
        sweep_folder: for a sweep, its folder. Each object must then be usable for several runs.
    """

    def __init__(self, folders: Iterable[Any] = (), sweep_folder: Path | None = None) -> None:
        super().__init__()
        self.folders = [Path(folder) for folder in folders if folder]
        self.sweep_folder = sweep_folder
        self._digests: dict[str, tuple[Slot, Any, str]] = {}  # by name: slot, object and digest

    def warn_of_edits(self) -> None:
        for name, (slot, value, digest) in self._digests.items():
            if slot in (METHOD, BACKBONE) and digest_of(value, slot) != digest:
                warn(
                    f"{shown_name(name)}, or a value that it reads, has changed since it was "
                    "handed in. The run's model now uses the changed one."
                )

    def initial_weights(self) -> str | None:
        """Return a digest of the weights in the method and the backbone, if they have any."""
        digests = (_weights_of(slot, value) for slot, value, _ in self._digests.values())
        present = sorted(filter(None, digests))
        return short_hash(repr(present)) if present else None

    def flags(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Return the settings as plain values. A Surrogate instance also supplies the cost."""
        flags = {key: self.plain(key, value) for key, value in settings.items()}
        method = settings.get("method")
        if isinstance(method, Surrogate) and "costs" not in flags:
            cost = cost_of(method)
            flags.setdefault("cost", cost)
            if not np.isclose(float(flags["cost"]), cost, rtol=1e-6):
                raise InputError(
                    f"the method has a cost of {cost}, and cost is {flags['cost']}. Leave one out, "
                    "or give the method's class."
                )
        if isinstance(method, Surrogate):
            _refuse_shared_weights(method, settings.get(BACKBONE.key))
        return flags

    def plain(self, key: str, value: Any) -> Any:
        """Return a setting as a plain value, with a name in the place of any object."""
        if key == DATA.key and is_dataset(value):
            return self._of_hugging_face(value)
        if key in _SLOTS and not isinstance(value, str | dict | os.PathLike | None):
            spec = self._spec(_SLOTS[key], value)
            return spec if len(spec) > 1 else spec["class_path"]
        return super().plain(key, value)

    def stored_runs(self) -> Iterator[Run]:
        """Yield the runs and trials in the folders that the call uses."""
        return _runs_in(filter(None, [*self.folders, self.sweep_folder]))

    def stand_in(self, slot: Slot, name: str, value: Any) -> bool:
        """Register `value` in place of the live object that a stored run knows as `name`.

        Return whether `value` gets that same name, which means that it is unchanged.
        """
        spec = self._spec(slot, value)
        source = self._handed.get(_source_key(spec["class_path"]))
        target = value.func if isinstance(value, partial) and not source else value
        if isinstance(value, nn.Module):
            self._register(name, partial(_copied, slot, value), None)
        elif source:
            self._handed[name] = self._handed[spec["class_path"]]
        else:
            self._handed[name] = target
        return without_weights(spec["class_path"]) == without_weights(name)

    def _name_of(self, slot: Slot, value: Any) -> str:
        named = value.func if isinstance(value, partial) else value
        label = re.sub(r"\W", "", getattr(named, "__name__", type(named).__name__))
        digest = digest_of(value, slot)
        name = live_name(label, digest)
        earlier_name = live_name(label, structure_digest_of(value))
        if earlier_name != name and earlier_name in _names_from_earlier_releases(self.folders):
            warn(
                f"an earlier release made this run, and did not record the lists, arrays and "
                f"tensors that {label} reads. If you have changed those, train in a new folder."
            )
            name = earlier_name
        elif self.sweep_folder or any(
            stored != without_weights(stored) for stored in self._stored_names
        ):
            weights = _weights_of(slot, value)
            if weights:
                name = self._name_in_sweep(name, live_name(label, f"{digest}_{weights}"))
        self._digests[name] = slot, value, digest
        return name

    def _name_in_sweep(self, name: str, with_weights: str) -> str:
        """Choose between an object's names, so that other weights never get a sweep's trials."""
        if with_weights in self._stored_names:
            return with_weights
        if name in self._stored_names:
            warn(
                f"the earlier trials did not record the weights that {shown_name(name)} reads. If "
                "you have changed those, train in a new folder."
            )
            return name
        if self.sweep_folder and name in map(without_weights, self._stored_names):
            warn(
                f"{shown_name(name)} reads other weights than it did in the earlier trials, so it "
                "gets new trials. To resume those instead, give it the same weights: load them "
                "from a file, or call torch.manual_seed before you build them."
            )
        return with_weights

    @cached_property
    def _stored_names(self) -> set[str]:
        return {name for run in self.stored_runs() for name in live_names_in(run.config())}

    def _spec(self, slot: Slot, value: Any) -> dict[str, Any]:
        """Return the config entry for a class, function or instance, registering it if needed."""
        base = resolve_name(slot.base or "")
        arguments: dict[str, Any] = {}
        kinds = (base, Dataset) if slot is DATA else base
        if isinstance(value, kinds) and slot in (METHOD, BACKBONE, DATA):
            return self._of_instance(slot, value)
        wrong_class = inspect.isclass(value) and not issubclass(value, kinds)
        if wrong_class or not callable(value) or isinstance(value, nn.Module):
            argument = slot.key.removeprefix("model.")
            raise InputError(
                f"{argument} must be {_EXPECTED[slot.key]}, got {kind_in_words(value)}."
            )
        if isinstance(value, partial) and not value.args and is_plain(value.keywords):
            arguments = self.plain(f"{slot.key} arguments", value.keywords)
            value = value.func
        if inspect.isclass(value) or (inspect.isfunction(value) and slot is not DATA):
            name = _import_path(slot, value)
            if not name:
                name = self._name_of(slot, value)
                self._handed[name] = value
            return {"class_path": name, **arguments}
        parameters = inspect.signature(value).parameters.values()
        exposed = [p for p in parameters if p.name in (*slot.supplied, *arguments)]
        name = self._name_of(slot, value)
        self._register(name, value, inspect.Signature(exposed), base)
        return {"class_path": name, **arguments}

    def _of_hugging_face(self, data: Any) -> str:
        """Register a Dataset or a DatasetDict, both as tensors and as a table, and name it."""
        from abstain.data.hugging_face.files import contents_of, table_flags

        name = live_name(type(data).__name__, digest_of(contents_of(data), DATA))
        self._register(name, partial(copy, data), inspect.Signature(), Dataset)
        self._handed[table_key(name)] = cache(partial(table_flags, data))
        return name

    def _of_instance(self, slot: Slot, value: Any) -> dict[str, Any]:
        builtin = _as_builtin(value) if slot is METHOD else None
        if builtin:
            return builtin
        if self.sweep_folder and isinstance(value, nn.Module) and list(value.parameters()):
            raise InputError(
                f"each seed of a sweep needs its own initial weights, but this "
                f"{type(value).__name__} already has weights. Give its class, or a function that "
                "makes one."
            )
        returns = Dataset if isinstance(value, Dataset) else resolve_name(slot.base or "")
        make = partial(_copied, slot, value)
        name = self._name_of(slot, value)
        self._register(name, make, inspect.Signature(), returns)
        return {"class_path": name}

    def _register(
        self,
        name: str,
        make: Callable[..., Any],
        signature: inspect.Signature | None,
        returns: type | None = None,
    ) -> None:
        """Register a plain function that calls `make`. Without a `signature`, it drops arguments.

        The function looks `make` up by name instead of holding a reference to it. Signatures are
        cached, so a reference would keep `make` alive.
        """

        def factory(**arguments: Any) -> Any:
            return find_live("", _source_key(name))(**(arguments if signature else {}))

        if signature:
            vars(factory)["__signature__"] = signature.replace(return_annotation=returns)
        self._handed |= {name: factory, _source_key(name): make}


def _source_key(name: str) -> str:
    """Return the key under which the callable behind the factory `name` is registered."""
    return f"{name} source"


def _copied(slot: Slot, value: Any) -> Any:
    """Return a copy, so that the caller's object is unchanged and the call can be repeated."""
    if slot is DATA:
        return copy(value)
    module = copy_module(value).cpu()
    return module.train() if slot is METHOD and not module.training else module


def _weights_of(slot: Slot, value: Any) -> str | None:
    return weights_digest_of(value, slot) if slot in (METHOD, BACKBONE) else None


def _runs_in(folders: Iterable[Path]) -> Iterator[Run]:
    """Yield the runs that these folders are, and the trials that they hold."""
    for folder in folders:
        yield from (run for run in map(Run, [folder, *folder.glob("*/")]) if run.started)


def _names_from_earlier_releases(folders: Iterable[Path]) -> Iterator[str]:
    """Yield the names of live objects in those runs and trials that an earlier release made."""
    for run in _runs_in(folders):
        if run.is_from_earlier_release():
            yield from live_names_in(run.config())


def stored_name_of(slot: Slot, value: Any) -> str | None:
    """Return the importable name, if any, of a class, a function or an instance's class."""
    target = value.func if isinstance(value, partial) else value
    is_definition = inspect.isclass(target) or inspect.isfunction(target)
    return _import_path(slot, target if is_definition else type(target))


def _import_path(slot: Slot, target: Any) -> str | None:
    """Return the name by which another process would find this class or function, if any."""
    module, name = target.__module__, target.__qualname__
    if slot.library and getattr(import_module(slot.library), name, None) is target:
        return str(name)
    if module.startswith("abstain."):
        short_names = (
            short for short, path in slot.builtin.items() if resolve_name(path) is target
        )
        return next(short_names, None)
    loaded_module = sys.modules.get(module)
    is_importable = module != "__main__" and getattr(loaded_module, "__spec__", None)
    return (
        f"{module}.{name}"
        if is_importable and getattr(loaded_module, name, None) is target
        else None
    )


def _as_builtin(method: Surrogate) -> dict[str, Any] | None:
    """Return the config entry of a built-in method, or None for any other method.

    A run that names its method in this way can be opened without the caller's objects.
    """
    if not type(method).__module__.startswith("abstain."):
        return None
    name = _import_path(METHOD, type(method))
    if not name:
        return None
    spec: dict[str, Any] = {"class_path": name}
    for key in list(inspect.signature(type(method)).parameters)[1:]:
        value = getattr(method, key)
        spec[key] = float(f"{value:.7g}") if isinstance(value, Tensor) else value
        spec[key] = getattr(value, "__name__", spec[key])
    arguments = {key: value for key, value in spec.items() if key not in ("class_path", "alpha")}
    with_default_alpha = type(method)(cost_of(method), **arguments)
    if "alpha" in spec and getattr(with_default_alpha, "alpha") == getattr(method, "alpha"):  # noqa: B009
        del spec["alpha"]
    return spec


def _refuse_shared_weights(method: Surrogate, backbone: Any) -> None:
    if isinstance(backbone, nn.Module) and set(method.parameters()) & set(backbone.parameters()):
        raise InputError(
            f"{type(method).__name__} holds weights of the backbone, and a run trains a copy of "
            "each. Let its objective read output.features instead."
        )
