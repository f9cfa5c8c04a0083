"""When two configs describe the same run."""

import hashlib
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from abstain.training.config import Config

# These change no number, so they may differ when a run resumes.
_INCIDENTAL = (
    "wandb.",
    "import_path.",
    "quicker.",
    "trainer.enable_progress_bar.",
    "data.timeout.",
)


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if key.startswith(_INCIDENTAL):
        return
    if not isinstance(value, dict):
        yield key.removesuffix("."), value
        return
    for name, item in value.items():
        yield from _leaves(item, key if name in ("class_path", "init_args") else f"{key}{name}.")


def differences(saved: Config, given: Config) -> list[str]:
    """A phrase for each key that differs. Where a class does, its arguments go without saying."""
    old, new = dict(_leaves(saved)), dict(_leaves(given))
    keys = [key for key in old | new if old.get(key) != new.get(key)]
    return [
        f"{key} was {json.dumps(old.get(key))} and is now {json.dumps(new.get(key))}"
        for key in keys
        if not any(key.startswith(f"{other}.") for other in keys)
    ]


def default_folder(name: str, config: Config) -> Path:
    """The same for the same command, so that it resumes, and another for any other config."""
    digest = hashlib.sha256(json.dumps(dict(_leaves(config)), sort_keys=True).encode()).hexdigest()
    method = config["method"]["class_path"].rpartition(".")[2]
    label = f"{Path(name).stem}-{method}-c{config['cost']}-seed{config['seed']}-{digest[:8]}"
    return Path("runs") / re.sub(r"[^\w.-]", "_", label)
