"""W&B as a mirror of the run folder. Whatever goes wrong there, the run goes on."""

import os
import shlex
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from abstain.errors import AbstainWarning
from abstain.metrics.summary import compared_rules
from abstain.training.callbacks.progress import say
from abstain.training.config import Config
from abstain.training.config.sections import Wandb
from abstain.training.module import Judged

_METRICS = ["abstention_loss", "misclassification_error", "rejection_ratio"]


class Mirror:
    """Does nothing until it is `opened`, nor after a failure."""

    def __init__(self) -> None:
        self._run: Any = None

    @contextmanager
    def opened(self, config: Config, folder: Path, run_id: str) -> Iterator[None]:
        if config["wandb"]["enabled"] and os.environ.get("WANDB_MODE") != "disabled":
            with self._forgiving():
                self._run = _start(config, folder, run_id)
        run, exit_code = self._run, 1
        try:
            yield
            exit_code = 0
        finally:
            if run:  # or the next run in this process would log into this one
                with self._forgiving():
                    run.finish(exit_code)
            self._run = None

    def log_epoch(
        self,
        position: Mapping[str, float],
        figures: Mapping[str, float | None],
        judged: Mapping[str, Judged],
    ) -> None:
        if not self._run:
            return
        import wandb

        with self._forgiving():
            entry: dict[str, Any] = dict(position)
            entry |= {k.replace("_", "/", 1): v for k, v in figures.items() if v is not None}
            for split, samples in judged.items():
                for name in ("margin", "rejector"):
                    values = getattr(samples, name).cpu().double().numpy()
                    entry[f"{split}/{name}"] = wandb.Histogram(values)
            self._run.log(entry, step=position["epoch"], commit=True)

    def log_result(self, result: dict[str, Any]) -> None:
        if not self._run:
            return
        import wandb

        with self._forgiving():
            table = wandb.Table(columns=["rule", *_METRICS])
            for rule, figures in compared_rules(result).items():
                table.add_data(rule, *map(figures.get, _METRICS))
            self._run.log({"result": table})
            for name in (*_METRICS, "aurc", "augrc"):
                self._run.summary[f"test/{name}"] = result["test"][name]
                self._run.summary[f"selected/val_{name}"] = result["val"][name]
            self._run.summary["departures"] = result["departures"]

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._run = None
            message = f"W&B failed, and the run goes on without it: {_brief(error)}."
            warnings.warn(message, AbstainWarning, stacklevel=1)


def _brief(error: Exception) -> str:
    return " ".join(str(error).split()).partition(". ")[0].rstrip(".")


def _start(config: Config, folder: Path, run_id: str) -> Any:
    """The mode is decided here: left to itself, wandb prompts for a key and waits for a network."""
    import wandb

    settings = Wandb(**config["wandb"])
    method = config["method"]

    def start(mode: Any) -> Any:
        limits = {"init_timeout": settings.timeout, "finish_timeout": settings.timeout}
        return wandb.init(
            mode=mode,
            id=run_id,
            resume="allow",
            name=folder.resolve().name,
            dir=folder,
            project=settings.project or os.environ.get("WANDB_PROJECT") or "abstain",
            entity=settings.entity,
            config={**config, "method": method["class_path"], "method_args": method["init_args"]},
            settings={"console": "off", "silent": True, **limits},
        )

    mode = wandb.setup(wandb.Settings(silent=True)).settings.mode
    if mode == "disabled":
        return None
    reason = "offline"
    if mode not in ("offline", "dryrun"):
        try:
            if wandb.login(prompt=False, verify=False):
                run = start("online")
                say(f"W&B: {run.url}")
                return run
            reason = "offline, as you are not logged in"
        except Exception as error:
            wandb.teardown()  # the failed attempt still holds the id
            reason = f"offline, as the service failed ({_brief(error)})"
    run = start("offline")
    say(f"W&B is {reason}. To upload later: wandb sync {shlex.quote(str(folder / 'wandb'))}")
    return run
