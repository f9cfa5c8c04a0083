"""`abstain dashboard` and `abstain upload` as functions."""

from pathlib import Path
from typing import Any

from abstain.config import Config
from abstain.reports.entries import read_entries
from abstain.runs.sweep_folder import SweepFolder
from abstain.runtime.process import importing_torch


def dashboard_workspaces(sweep: Path) -> list[Any]:
    """Return the W&B workspaces for a sweep, without saving them."""
    with importing_torch():
        from abstain.tracking.dashboard import make_workspaces
    return make_workspaces(_configs(sweep))


def save_dashboard(sweep: Path) -> list[str]:
    """Save a sweep's workspaces in W&B, and return their addresses."""
    with importing_torch():
        from abstain.tracking.dashboard import save_workspaces
    return list(save_workspaces(_configs(sweep)))


def upload_folder(folder: Path) -> int:
    """Send a run's or a sweep's offline recordings to W&B, and return how many were sent."""
    with importing_torch():
        from abstain.sweeps.overview import log_overview
        from abstain.tracking.session import require_login, upload

        folders = [entry.run.folder for entry in read_entries(folder) if entry.status != "pending"]
        require_login()
    sweep = SweepFolder(folder)
    if sweep.started:
        log_overview(sweep)
        trial_folders = map(sweep.run, sweep.read().trials.values())  # a search's defaults too
        folders = list(dict.fromkeys([*folders, *trial_folders]))
        folders.append(sweep.path)
    return upload(folders)


def _configs(sweep: Path) -> list[Config]:
    return [trial.config for trial in SweepFolder(sweep).read().trials.values()]
