"""Accepting edits of the user's source files, so that a sweep keeps the trials it has trained."""

from collections.abc import Collection, Sequence
from datetime import UTC, datetime

from abstain.config.sources import user_sources
from abstain.runs.edits import accept, as_trained
from abstain.runs.run import Run
from abstain.runs.sweep_folder import Edit, Manifest, SweepFolder, Trial
from abstain.runtime.errors import InputError, unknown_name, warn
from abstain.runtime.messages import info, pluralize


def modules_of(grid: Sequence[Trial]) -> set[str]:
    """Return the names of the user's modules that these trials depend on."""
    examples = {tuple(trial.code): trial for trial in grid}
    return {name for trial in examples.values() for name in user_sources(trial.config)}


def edited_modules(names: Sequence[str], grid: Sequence[Trial]) -> list[str]:
    """Return the modules that `--accept_edit` names, each by its import name or its file."""
    if not names:
        return []
    known = modules_of(grid)
    if not known:
        raise InputError("these trials use no source file of yours. Leave out --accept_edit.")
    modules = [name.removesuffix(".py").replace("/", ".") for name in names]
    for module in modules:
        if module not in known:
            raise unknown_name("module for --accept_edit", module, known)
    return modules


def accept_edits(
    folder: SweepFolder, manifest: Manifest, grid: Sequence[Trial], modules: Collection[str]
) -> None:
    """Record the present source of `modules` in the manifest, and in each run that began before."""
    for module in modules:
        users = [trial for trial in grid if module in trial.code]
        code = {name: checksum for trial in users for name, checksum in trial.code.items()}
        imported = modules_of(users)
        runs = [Run(folder.run(trial)) for trial in manifest.trials.values()]
        outdated = [run for run in runs if _is_outdated(run, module, code[module])]
        before = sorted({run.record().sources[module] for run in outdated})
        for run in outdated:
            newly_imported = imported - run.record().sources.keys()
            accept(run, {name: code[name] for name in (module, *sorted(newly_imported))})
        for trial in manifest.trials.values():
            if module in trial.code:
                trial.code = trial.code | {module: code[module]}

        if outdated:
            now = datetime.now(UTC).isoformat(timespec="seconds")
            manifest.edits.append(Edit(module, before, code[module], now))
            info(f"Accepted the edit of {module} for {pluralize(len(outdated), 'run')}.")
        elif not any(edit.after == code[module] for edit in manifest.edits):
            warn(
                f"--accept_edit {module} has no effect, as no trial has trained on another version."
            )


def _is_outdated(run: Run, module: str, checksum: str) -> bool:
    if not run.started or module not in run.record().sources:
        return False
    return as_trained(run, {module: checksum})[module] != run.record().sources[module]
