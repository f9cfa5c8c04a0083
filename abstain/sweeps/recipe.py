"""Keeping a sweep on the recipe that it began with, after a built-in config has changed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from abstain.config import Config
from abstain.config.identity import deciding_keys, differences, grouped, settings_of, varying
from abstain.config.resolve import recipes_of
from abstain.runs.sweep_folder import Trial
from abstain.runtime.errors import InputError, warn
from abstain.training.commands import same_problem, with_users_settings
from abstain.training.parts import load_config

_OVERLAY_KEYS = ("pu", "finetune", "mend", "for_method", "when")  # each may change other keys
_FOLLOW_OTHER_KEYS = ("seed", "data.seed", "cost", "costs")
_FOLLOW_THE_METHOD = ("method", "mend", "model.rejector")


class SweepRecipe:
    """Resolves a sweep's points in the light of the trials that its folder holds."""

    def __init__(self, held: Sequence[Trial]) -> None:
        groups = grouped(held, lambda trial: (trial.source, _identity(trial.config)))
        self._held = [group[0] for group in groups]  # one seed of each config
        self._identities = {_identity(trial.config) for trial in self._held}

    def config_for(self, file: Path, flags: Mapping[str, Any], asked: Sequence[str]) -> Config:
        """Return a point's config: today's, or the stored one if the recipe has changed since.

        Args:
            flags: all of the point's flags but its seed.
            asked: the keys that the user has set.
        """
        name = str(file)
        related = [trial for trial in self._held if trial.source == file.stem]
        if not (related and recipes_of(name)):
            return load_config(name, flags)
        try:
            current = load_config(name, flags)
        except InputError:  # the flags may suit only the sweep's own recipe
            stored = _stored_config(related, name, flags, asked, None)
            if stored is None:
                raise
            return stored
        if _identity(current) in self._identities:
            return current
        stored = _stored_config(related, name, flags, asked, current)
        if stored is None:
            _refuse_second_recipe(related, current, asked)
        return stored or current


def _identity(config: Config) -> str:
    return repr(sorted((settings_of(config) | {"seed": None}).items()))


def _stored_config(
    related: Sequence[Trial],
    name: str,
    flags: Mapping[str, Any],
    asked: Sequence[str],
    current: Config | None,
) -> Config | None:
    """Return the config of a held trial that came from these same settings of the user's."""
    for trial in related:
        if trial.asked is not None and deciding_keys(trial.asked) != deciding_keys(asked):
            continue
        if current and not same_problem(trial.config, current):
            continue
        stored = trial.config | {"seed": current["seed"] if current else 0}
        if current and _differ_in(stored, current, asked):
            continue
        config = with_users_settings(stored, name, flags)
        if config:
            warn(
                f"the config {trial.source} has changed since this sweep began, and the sweep "
                "continues with the settings that it stored. To use the changed config, give "
                "another --sweep_dir."
            )
            return config
    return None


def _differ_in(one: Config, other: Config, keys: Sequence[str]) -> bool:
    """Return whether any of these keys has two values. That is quicker to tell than resolving."""
    first = settings_of(one)
    second = settings_of(other)
    return any(first.get(key) != second.get(key) for key in keys)


def _refuse_second_recipe(related: Sequence[Trial], config: Config, asked: Sequence[str]) -> None:
    """Refuse a new trial that differs from a held one in a key which neither command has set."""
    comparable = [trial for trial in related if _overlays(trial.asked or []) == _overlays(asked)]
    if not comparable or {"for_method", "when"} & _overlays(asked):
        return
    method = config["method"]["class_path"]
    same_method = [x for x in comparable if x.config["method"]["class_path"] == method]
    trial = (same_method or comparable)[0]
    free = {*asked, *(trial.asked or []), *_FOLLOW_OTHER_KEYS}
    if same_method:  # so its arguments should be the same too, unless a command has set them
        free.discard("method")
    else:
        free.update(_FOLLOW_THE_METHOD)
    prefixes = tuple(f"{key}." for key in free)
    keys = varying([settings_of(trial.config), settings_of(config)])
    changed = [key for key in keys if not f"{key}.".startswith(prefixes)]
    if changed:
        change = next(x for x in differences(trial.config, config) if x.startswith(changed[0]))
        raise InputError(
            f"the config {trial.source} has changed since this sweep began: {change}. A sweep "
            "cannot mix the two. Give another --sweep_dir, or add only further seeds to this one."
        )


def _overlays(keys: Sequence[str]) -> set[str]:
    return {key.partition(".")[0] for key in keys} & set(_OVERLAY_KEYS)
