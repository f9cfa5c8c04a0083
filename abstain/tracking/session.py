"""A W&B run that never prompts, hangs or raises."""

import os
import shlex
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from abstain.errors import AbstainWarning, InputError, one_line
from abstain.messages import say


def is_on(settings: Mapping[str, Any]) -> bool:
    """`settings`, here and below, is the `wandb` section of a config."""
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
        raise InputError(f"W&B cannot log in ({one_line(error)}). Run `wandb login`.") from None
    if not logged_in:
        raise InputError(
            "you are not logged in to W&B, or WANDB_MODE keeps it offline. Run `wandb login`, or "
            "set WANDB_API_KEY."
        )


class Session:
    """`run` is None until it is `opened`, and after a failure."""

    def __init__(self) -> None:
        self.run: Any = None

    @contextmanager
    def opened(self, settings: Mapping[str, Any], folder: Path, **init: Any) -> Iterator[None]:
        if is_on(settings):
            with self.forgiving():
                self.run = _start(settings, folder, init)
        run, exit_code = self.run, 1
        try:
            yield
            exit_code = 0
        finally:
            if run:  # or the next run in this process would log into this one
                with self.forgiving():
                    run.finish(exit_code)
            self.run = None

    @contextmanager
    def forgiving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.run = None
            message = f"W&B failed, and the run goes on without it: {one_line(error)}."
            warnings.warn(message, AbstainWarning, stacklevel=1)


def _start(settings: Mapping[str, Any], folder: Path, init: dict[str, Any]) -> Any:
    """The mode is decided here: left to itself, wandb prompts for a key and waits for a network."""
    import wandb

    def start(mode: Any) -> Any:
        limits = {"init_timeout": settings["timeout"], "finish_timeout": settings["timeout"]}
        return wandb.init(
            mode=mode,
            resume="allow",
            dir=folder,
            project=project_of(settings),
            entity=settings["entity"],
            group=settings["group"],
            settings={"console": "off", "silent": True, **limits},
            **init,
        )

    mode = wandb.setup(wandb.Settings(silent=True)).settings.mode
    if mode == "disabled":
        return None
    reason = "offline"
    if mode not in ("offline", "dryrun"):
        try:
            if is_logged_in():
                run = start("online")
                say(f"W&B: {run.url}")
                return run
            reason = "offline, as you are not logged in"
        except Exception as error:
            wandb.teardown()  # the failed attempt still holds the id
            reason = f"offline, as the service failed ({one_line(error)})"
    run = start("offline")
    say(f"W&B is {reason}. To upload later: abstain upload {shlex.quote(str(folder))}")
    return run
