"""W&B sessions that never prompt, hang or raise, and uploading those recorded offline."""

import atexit
import os
import shlex
import subprocess
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from abstain.runtime.errors import AbstainWarning, InputError, RunError, first_sentence, warn
from abstain.runtime.messages import info, pluralize

_LOGS_PER_COMMAND = 200  # keeps the command line short
_HEADER_BYTES = 7  # the size of an empty recording, left by a run that was killed as it started


def is_on(settings: Mapping[str, Any]) -> bool:
    """Return whether W&B is on. `settings`, here and below, is a config's `wandb` section."""
    return bool(settings["enabled"]) and os.environ.get("WANDB_MODE") != "disabled"


def project_of(settings: Mapping[str, Any]) -> str:
    return settings["project"] or os.environ.get("WANDB_PROJECT") or "abstain"


def is_logged_in() -> bool:
    import wandb

    wandb.setup(wandb.Settings(silent=True))
    return bool(wandb.login(prompt=False, verify=False))


def require_login() -> None:
    try:
        logged_in = is_logged_in()
    except Exception as error:
        raise InputError(
            f"W&B cannot log in ({first_sentence(error)}). Run `wandb login`."
        ) from None
    if not logged_in:
        raise InputError(
            "you are not logged in to W&B, or WANDB_MODE keeps it offline. Run `wandb login`, or "
            "set WANDB_API_KEY."
        )


class Session:
    """A W&B run that cannot raise. `run` is None until it is `opened`, and after a failure."""

    def __init__(self) -> None:
        self.run: Any = None

    @contextmanager
    def opened(self, settings: Mapping[str, Any], folder: Path, **init: Any) -> Iterator[None]:
        """Start a run if W&B is on, and finish it on exit. `init` is passed to `wandb.init`."""
        if is_on(settings):
            with self.ignoring_failure():
                self.run = _start(settings, folder, init)
        run = self.run
        exit_code = 1
        try:
            yield
            exit_code = 0
        finally:
            # Finish even after a failure, or the next run in this process would log to this one.
            if run:
                with self.ignoring_failure():
                    _finish(run, exit_code, folder)
            self.run = None

    @contextmanager
    def ignoring_failure(self) -> Iterator[None]:
        """Turn any exception into a warning, and stop logging to W&B."""
        try:
            yield
        except Exception as error:
            self.run = None
            message = f"W&B failed, and the run goes on without it: {first_sentence(error)}."
            warnings.warn(message, AbstainWarning, stacklevel=1)


def _start(settings: Mapping[str, Any], folder: Path, init: dict[str, Any]) -> Any:
    """Start a run online if possible, and otherwise offline. Return None if W&B is disabled.

    The mode is chosen here because wandb itself would prompt for a key and wait for a network.
    """
    import wandb

    packages = init.pop("list_packages", True)
    config = init.get("config")
    init["config"] = _without_folders(config)
    # W&B's own metadata has the command line and the working folder, which would name them again.
    private = {"x_disable_meta": True} if init["config"] != config else {}

    def start(mode: Any) -> Any:
        limits = {"init_timeout": settings["timeout"], "finish_timeout": settings["timeout"]}
        limits["finish_timeout_raises"] = mode == "online"
        run = wandb.init(
            mode=mode,
            resume="allow",
            reinit="create_new" if wandb.run else "default",  # keep a caller's run open
            dir=folder,
            project=project_of(settings),
            entity=settings["entity"],
            group=settings["group"],
            settings={
                "console": "off",
                "silent": True,
                "x_save_requirements": packages,
                **limits,
                **private,
            },
            **init,
        )
        atexit.unregister(_tear_down)
        atexit.register(_tear_down)  # registered last, so that it runs before W&B's exit handler
        return run

    mode = wandb.setup(wandb.Settings(silent=True)).settings.mode
    if mode == "disabled":
        return None
    reason = "offline"
    if mode not in ("offline", "dryrun"):
        try:
            if is_logged_in():
                run = start("online")
                info(f"W&B: {run.url}")
                return run
            reason = "offline, as you are not logged in"
        except Exception as error:
            wandb.teardown()  # the failed attempt still holds the id
            reason = f"offline, as the service failed ({first_sentence(error)})"
    run = start("offline")
    info(f"W&B is {reason}. To upload later: abstain upload {shlex.quote(str(folder))}")
    return run


def _without_folders(setting: Any) -> Any:
    """Cut each absolute path in a config down to its file's name."""
    if isinstance(setting, dict):
        return {key: _without_folders(value) for key, value in setting.items()}
    if isinstance(setting, list):
        return [_without_folders(value) for value in setting]
    is_path = isinstance(setting, str) and Path(setting).is_absolute()
    return Path(setting).name if is_path else setting


def _finish(run: Any, exit_code: int, folder: Path) -> None:
    """Finish the run. If an online run fails to finish, mark its recording for a later upload."""
    log = Path(run.settings.sync_file)
    offline = run.offline
    try:
        run.finish(exit_code)
    except Exception:  # a timeout, or W&B's service process has died
        if offline:
            raise
        _marker(log, "stalled").touch()
        quoted = shlex.quote(str(folder))
        warn(f"W&B did not receive all of this run in time. To send it: abstain upload {quoted}")


def _tear_down() -> None:
    """Shut W&B down quietly at exit.

    W&B's own exit handler prints a traceback if a signal has ended its service process.
    """
    import wandb

    with suppress(Exception):
        wandb.teardown()


def _marker(log: Path, state: str) -> Path:
    return log.with_name(f"{log.name}.{state}")


def unsent(folders: Iterable[Path]) -> list[Path]:
    """Return the recordings in these folders that were made offline or stalled, and not sent."""
    return [
        log
        for folder in folders
        for log in sorted(folder.glob("wandb/*run-*/*.wandb"))
        if log.parent.name.startswith("offline") or _marker(log, "stalled").exists()
        if log.stat().st_size > _HEADER_BYTES and not _marker(log, "synced").exists()
    ]


def upload(folders: list[Path]) -> int:
    """Send the recordings, and return how many. The parts of a resumed run become one run."""
    logs = [str(log.resolve()) for log in unsent(folders)]
    environment = {name: value for name, value in os.environ.items() if name != "WANDB_MODE"}
    for start in range(0, len(logs), _LOGS_PER_COMMAND):
        command = [sys.executable, "-P", "-m", "wandb", "sync", "--yes", "--no-skip-online"]
        command += logs[start : start + _LOGS_PER_COMMAND]
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=2, env=environment, check=False)
    left = len(unsent(folders))
    if left:
        raise RunError(
            f"W&B did not take {left} of {pluralize(len(logs), 'recording')}; its client says why "
            "above. Run the same command again to send the rest."
        )
    return len(logs)
