"""A run's identity: the settings that affect its results, and folder names derived from them."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from abstain.config import Config
from abstain.config.slots import DATA, UNTRAINED

# These keys do not affect results, so they may differ when a run resumes.
_INCIDENTAL = (
    "wandb.",
    "import_path.",
    "quicker.",
    "trainer.enable_progress_bar.",
    "trainer.live.",
    "data.timeout.",
    "extend.",
    "costs.file.",
)
# List each key that is added after a release here, with its default. At that default, the key is
# left out of a run's identity. So stored runs and trials keep their names, and the commands that
# made them still find them.
ADDED: Config = {
    "method.floor": 0.0,
    "method.soft_margin": 0.0,
    "model.rejector_gap": False,
    "model.trees": 0,
    "model.random_forest": None,
    "model.boosting": 0,
    "model.linear": False,
    "model.kernel": False,
    "model.discriminant": False,
    "model.whitening": False,
    "model.identity_init": False,
    "model.mirror": False,
    "model.confidence": None,
    "model.guard": False,
    "data.group_copies": True,
    "data.encoder": None,
    "data.unlabelled": None,
    "data.min_rows": 5,
    "data.frozen": None,  # of a table; images have always had it, as true or false
}
_WRAPPERS = ("class_path", "init_args")

Settings = dict[str, Any]
T = TypeVar("T")


def settings_of(config: Config) -> Settings:
    """Return the settings that affect a run's results, under the dotted keys of their flags."""
    pairs = leaves(config, _INCIDENTAL)
    return {key: value for key, value in pairs if key not in ADDED or value != ADDED[key]}


def deciding_keys(keys: Iterable[str]) -> set[str]:
    """Return those of `keys` that can affect a run's results."""
    return {key for key in keys if not f"{key}.".startswith(_INCIDENTAL)}


def plain_key(key: str) -> str:
    """Remove the `class_path` and `init_args` parts from a dotted key."""
    return ".".join(part for part in key.split(".") if part not in _WRAPPERS)


def leaves(value: Any, skip: tuple[str, ...], key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and value of each leaf of a config.

    Keys that start with a prefix in `skip` are left out.
    """
    if key.startswith(skip):
        return
    if not isinstance(value, dict):
        yield key.removesuffix("."), value
        return
    for name, item in value.items():
        yield from leaves(item, skip, key if name in _WRAPPERS else f"{key}{name}.")


def varying(runs: Sequence[Settings]) -> list[str]:
    """Return the keys whose values differ between these runs.

    A class's argument counts only if it differs between runs that use the same class.
    """
    keys = list(dict.fromkeys(key for run in runs for key in run))

    def varies(key: str) -> bool:
        parent_keys = [other for other in keys if key.startswith(f"{other}.")]
        seen = defaultdict(set)
        for run in runs:
            seen[repr([run.get(other) for other in parent_keys])].add(repr(run.get(key)))
        return any(len(values) > 1 for values in seen.values())

    return list(filter(varies, keys))


def differences(saved: Config, given: Config) -> list[str]:
    """Return a phrase for each setting that differs, such as "seed was 0 and is now 1"."""
    old = settings_of(saved)
    new = settings_of(given)
    return [
        f"{key} was {json.dumps(old.get(key))} and is now {json.dumps(new.get(key))}"
        for key in varying([old, new])
    ]


def default_folder(name: str, config: Config) -> Path:
    """Return the default run folder. The same config name and settings give the same folder."""
    return Path("runs") / _label(Path(name).stem, config)


def default_folders(name: str) -> list[Path]:
    """Return the existing default run folders of the config called `name`."""
    prefix = _safe_name(f"{Path(name).stem[:60]}-")
    return sorted(Path("runs").glob(f"{prefix}*-seed*-{'[0-9a-f]' * 8}"))


def trial_name(config: Config) -> str:
    """Return a trial's folder name. It depends only on the config, not on its file or flags."""
    return _label(data_name(config), config)


def data_path(config: Config) -> Path | None:
    """Return the user's file or folder that a built-in DataModule reads, or None."""
    name = config["data"]["class_path"]
    arguments = config["data"]["init_args"]
    if name in (*DATA.builtin, *UNTRAINED) and "path" in arguments:
        return Path(arguments["path"])
    return None


def data_name(config: Config) -> str:
    """Return the data set's name, without reading the data."""
    settings = settings_of(config["data"])
    path = data_path(config)
    if path:
        return path.stem
    return str(settings.get("name") or settings.get("dataset") or settings[""]).rpartition(".")[2]


def _label(prefix: str, config: Config) -> str:
    """Return a folder name made of `prefix`, the method, cost, seed and a hash of the settings."""
    digest = hashlib.sha256(json.dumps(settings_of(config), sort_keys=True).encode()).hexdigest()
    method = config["method"]["class_path"].rpartition(".")[2]
    cost = "costs" if "costs" in config else f"c{config['cost']}"
    label = f"{prefix[:60]}-{method[:60]}-{cost}-seed{config['seed']}-{digest[:8]}"
    return _safe_name(label)


def _safe_name(name: str) -> str:
    return re.sub(r"^\W|[^\w.-]", "_", name)


def grouped(items: Iterable[T], key: Callable[[T], Any]) -> list[list[T]]:
    """Group items by key, in the order in which each group first appears."""
    groups = defaultdict(list)
    for item in items:
        groups[repr(key(item))].append(item)
    return list(groups.values())
