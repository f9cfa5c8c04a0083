"""When two configs describe the same run."""

import hashlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from abstain.specs.slots import OWN_DATA
from abstain.training.config import Config

# These change no number, so they may differ when a run resumes.
_INCIDENTAL = (
    "wandb.",
    "import_path.",
    "quicker.",
    "trainer.enable_progress_bar.",
    "data.timeout.",
)
_WRAPPERS = ("class_path", "init_args")

Settings = dict[str, Any]


def settings_of(config: Config) -> Settings:
    """All that decides a run's numbers, under the keys that a user would type as flags."""
    return dict(_leaves(config))


def plain_key(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in _WRAPPERS)


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if key.startswith(_INCIDENTAL):
        return
    if not isinstance(value, dict):
        yield key.removesuffix("."), value
        return
    for name, item in value.items():
        yield from _leaves(item, key if name in _WRAPPERS else f"{key}{name}.")


def varying(runs: Sequence[Settings]) -> list[str]:
    """The keys that tell these runs apart. Where a class does, its arguments go without saying."""
    keys = list(dict.fromkeys(key for run in runs for key in run))

    def varies(key: str) -> bool:
        classes = [other for other in keys if key.startswith(f"{other}.")]
        seen = defaultdict(set)
        for run in runs:
            seen[repr([run.get(other) for other in classes])].add(repr(run.get(key)))
        return any(len(values) > 1 for values in seen.values())

    return list(filter(varies, keys))


def differences(saved: Config, given: Config) -> list[str]:
    """A phrase for each key that differs."""
    old, new = settings_of(saved), settings_of(given)
    return [
        f"{key} was {json.dumps(old.get(key))} and is now {json.dumps(new.get(key))}"
        for key in varying([old, new])
    ]


def default_folder(name: str, config: Config) -> Path:
    """The same for the same command, so that it resumes, and another for any other config."""
    return Path("runs") / _label(Path(name).stem, config)


def trial_name(config: Config) -> str:
    """From the resolved config alone, whichever file and flags led to it."""
    return _label(data_name(config), config)


def data_name(config: Config) -> str:
    """Known without reading the data."""
    settings = settings_of(config["data"])
    if settings[""] in OWN_DATA:
        return Path(settings["path"]).stem
    return str(settings.get("name") or settings.get("dataset") or settings[""]).rpartition(".")[2]


def _label(start: str, config: Config) -> str:
    digest = hashlib.sha256(json.dumps(settings_of(config), sort_keys=True).encode()).hexdigest()
    method = config["method"]["class_path"].rpartition(".")[2]
    label = f"{start[:60]}-{method[:60]}-c{config['cost']}-seed{config['seed']}-{digest[:8]}"
    return re.sub(r"^\W|[^\w.-]", "_", label)
