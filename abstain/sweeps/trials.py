"""Turning the points of a grid into trials with validated configs."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from abstain.config import Config
from abstain.config.identity import plain_key, settings_of, trial_name
from abstain.config.live import has_live, with_shown_names
from abstain.config.resolve import check_seed, users_keys
from abstain.config.slots import short_name
from abstain.config.yaml_text import parse_yaml
from abstain.runs.sweep_folder import Trial
from abstain.runtime.errors import InputError, unknown_name
from abstain.runtime.text import format_value
from abstain.sweeps.grid import Point
from abstain.sweeps.recipe import SweepRecipe
from abstain.training.origin import checksums_of


def make_trials(points: Sequence[Point], held: Sequence[Trial] = ()) -> list[Trial]:
    """Resolve points to trials, without loading data. Points with the same config are one trial.

    Args:
        points: the points of the grid.
        held: the trials already in the sweep's folder. New trials use the same version of the
            recipe as these, even if the shipped config has changed since.
    """
    recipe = SweepRecipe(held)
    resolved: dict[str, tuple[Config, dict[str, str], list[str]]] = {}
    trials: dict[str, Trial] = {}
    for point in points:
        flags = {key: value for key, value in point.flags.items() if key != "seed"}
        key = json.dumps([point.config, flags], default=str)
        try:
            if key not in resolved:
                asked = users_keys(str(point.config), flags)
                config = recipe.config_for(point.config, flags, asked)
                check_devices(config)
                resolved[key] = config, checksums_of(config), asked
            config, code, asked = resolved[key]
            config = config | {"seed": check_seed(point.flags.get("seed", config["seed"]))}
        except InputError as error:
            raise InputError(f"in the trial `{point}`: {error}") from None
        name = trial_name(config)
        trials.setdefault(name, Trial(name, point.config.stem, config, code, asked=asked))
    return list(trials.values())


def matching(trials: Sequence[Trial], wanted: Mapping[str, Sequence[str]]) -> list[Trial]:
    """Return the trials with one of the wanted values for every key, or raise if none has."""
    shown = with_shown_names([settings_of(trial.config) for trial in trials])
    described = [
        (trial, {"config": trial.source, **settings})
        for trial, settings in zip(trials, shown, strict=True)
    ]
    known = {key for _, settings in described for key in settings}
    for flag, texts in wanted.items():
        key = plain_key(flag)
        if key not in known:
            raise unknown_name("key for --rerun", flag, known)
        values = [value for text in texts for value in _possible_values(text)]
        described = [
            (trial, settings)
            for trial, settings in described
            if key in settings and settings[key] in values
        ]
    if not described:
        selection = " ".join(f"{key}={','.join(texts)}" for key, texts in wanted.items())
        raise InputError(f"no trial of this grid has {selection}. --dry_run lists the trials.")
    return [trial for trial, _ in described]


def _possible_values(text: str) -> list[Any]:
    """Return the values that a `--rerun` text may stand for in a config."""
    try:
        return [text, float(text)]
    except ValueError:
        return [short_name(text), parse_yaml(text, "--rerun")]


def check_devices(config: Config) -> None:
    """Refuse a config whose devices a sweep cannot hand out."""
    trainer = config["trainer"]
    devices = trainer["devices"]
    if devices != 1 and has_live(config):
        raise InputError(
            "a trial that is given live objects (Python objects in place of names) runs in this "
            "process, on one device. To use several, move their classes into a file, and give "
            "their names."
        )
    if not (isinstance(devices, int) and devices > 0) or trainer.get("num_nodes", 1) != 1:
        raise InputError(
            f"a sweep hands out the devices, so trainer.devices must be a count on one node, got "
            f"{format_value(devices)}. To choose among the GPUs, set CUDA_VISIBLE_DEVICES."
        )
