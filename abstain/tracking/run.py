"""W&B as a mirror of the run folder. Whatever goes wrong there, the run goes on."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from typing import Any

from abstain.config import Config
from abstain.config.identity import data_name
from abstain.metrics.samples import Metrics, SampleStats
from abstain.metrics.summary import METRICS, compared_rules
from abstain.runs.reader import Run
from abstain.tracking.session import Session

_POSITION = ("epoch", "stage", "lr")


class WandbRun:
    """Logs a run to W&B. It does nothing until it is `opened`, nor after a failure."""

    def __init__(self) -> None:
        self._session = Session()
        self._entries: list[dict[str, Any]] = []
        self._shared = False

    def opened(self, config: Config, run: Run) -> AbstractContextManager[None]:
        # A user's WandbLogger logs into this run too, and W&B drops all that has an earlier step.
        method, self._shared = config["method"], bool(config["trainer"].get("logger"))
        plain = {"method": method["class_path"], "method_args": method["init_args"]}
        return self._session.opened(
            config["wandb"],
            run.folder,
            id=run.record()["id"],
            name=run.folder.resolve().name,
            job_type="train",
            config={**config, **plain, "dataset": data_name(config)},
        )

    def add_epoch(self, row: Metrics, samples_by_split: Mapping[str, SampleStats]) -> None:
        """Queue an epoch until `flush`, so that W&B gets none that a resumed run would repeat."""
        if not self._session.run:
            return
        import wandb

        with self._session.ignoring_failure():
            entry: dict[str, Any] = {
                key if key in _POSITION else key.replace("_", "/", 1): value
                for key, value in row.items()
                if value is not None
            }
            for split, samples in samples_by_split.items():
                for name in ("margin", "rejector"):
                    values = getattr(samples, name).cpu().double().numpy()
                    entry[f"{split}/{name}"] = wandb.Histogram(values)
            self._entries.append(entry)

    def flush(self) -> None:
        entries, self._entries = self._entries, []
        if self._session.run:
            with self._session.ignoring_failure():
                for entry in entries:
                    step = None if self._shared else int(entry["epoch"])
                    self._session.run.log(entry, step=step, commit=True)

    def log_history(self, run: Run) -> None:
        """Log the epochs that the folder holds, which have no histograms."""
        if self._session.run:
            for row in run.metrics():
                self.add_epoch(row, {})
            self.flush()

    def log_result(self, result: dict[str, Any]) -> None:
        if not (run := self._session.run):
            return
        import wandb

        with self._session.ignoring_failure():
            summary = {"departures": result["departures"]}
            for name in (*METRICS, "aurc", "augrc"):
                summary[f"test/{name}"] = (result["test"] or {}).get(name)
                summary[f"selected/val_{name}"] = result["val"][name]
            run.summary.update(summary)
            table = wandb.Table(columns=["rule", *METRICS])  # last, as it asks more of the service
            for rule, metrics in compared_rules(result).items():
                table.add_data(rule, *map(metrics.get, METRICS))
            run.log({"result": table})
