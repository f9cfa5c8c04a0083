"""From a command to its config and its run folder, also after a built-in recipe has changed."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from abstain.config import Config
from abstain.config.identity import (
    data_name,
    deciding_keys,
    default_folder,
    default_folders,
    differences,
)
from abstain.config.resolve import recipes_of, resolve, users_keys
from abstain.runs.records import Command
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, warn
from abstain.training.parts import load_config


def command_of(name: str, flags: Mapping[str, Any]) -> Command:
    return Command(recipes=recipes_of(name), keys=users_keys(name, flags))


def find_run(name: str, flags: Mapping[str, Any], folder: Path | None) -> tuple[Config, Path]:
    """Resolve a command to its config and its run folder, which may exist already.

    A run that the same command began under an earlier recipe goes on with its stored config.
    """
    try:
        current = load_config(name, flags)
    except InputError:  # the flags may suit only the recipe that a stored run has
        stored = _stored_run(name, flags, folder, None)
        if stored is None:
            raise
        return stored
    stem = data_name(current) if "extend" in current else name
    run = Run(folder or default_folder(stem, current))
    if run.started and not differences(run.config(), current):
        return current, run.folder
    return _stored_run(name, flags, folder, current) or (current, run.folder)


def with_users_settings(stored: Config, name: str, flags: Mapping[str, Any]) -> Config | None:
    """Lay the user's settings over a stored config. Return None if they disagree with it."""
    with suppress(InputError):
        if not differences(stored, resolve(name, flags, stored)):
            return load_config(name, flags, stored)
    return None


def same_problem(one: Config, other: Config) -> bool:
    """Return whether two configs have the same data set, method and prices."""

    def problem(config: Config) -> tuple[Any, ...]:
        classes = config["data"]["class_path"], config["method"]["class_path"]
        return data_name(config), *classes, config["cost"], config.get("pu")

    return problem(one) == problem(other)


def _stored_run(
    name: str, flags: Mapping[str, Any], folder: Path | None, current: Config | None
) -> tuple[Config, Path] | None:
    """Return the config and the folder of a run that this command has begun, if there is one."""
    command = command_of(name, flags)
    if not command.recipes:
        return None
    for candidate in [folder] if folder else default_folders(name):
        run = Run(candidate)
        config = None
        with suppress(InputError):  # a damaged run is reported when it is opened
            if run.started and _could_be_from(command, run, current, named=folder is not None):
                config = with_users_settings(run.config(), name, flags)
        if config:
            changes = "; ".join(differences(config, current)[:5]) if current else ""
            warn(
                f"{candidate} continues with the settings that it began with, although this "
                f"command would now give other ones{f' ({changes})' if changes else ''}. To use "
                "those, give another --run_dir."
            )
            return config, candidate
    return None


def _could_be_from(command: Command, run: Run, current: Config | None, named: bool) -> bool:
    """Return whether a run could be from this command, if the values of its keys agree too."""
    record = run.record()
    if record.command:
        same_keys = deciding_keys(record.command.keys) == deciding_keys(command.keys)
        return same_keys and record.command.recipes == command.recipes
    if not (named and record.kind == "trained" and run.is_from_earlier_release()):
        return False
    # Earlier releases did not store the command, so it counts that the user has named the folder.
    stored = run.config()
    return not current or (same_problem(stored, current) and stored["seed"] == current["seed"])
