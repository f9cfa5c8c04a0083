"""W&B as a mirror of the run folder. Whatever goes wrong there, the run goes on."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from abstain.config import Config
from abstain.config.identity import data_name
from abstain.config.live import has_part, shown_name
from abstain.decisions.outcomes import risk_coverage
from abstain.decisions.sample import LabelledSample
from abstain.decisions.summary import METRICS, compared_rules, reported_split
from abstain.metrics.samples import Metrics, SampleStats
from abstain.metrics.terms import StepValues
from abstain.runs.run import Run
from abstain.tracking.session import Session

_POSITION = ("epoch", "stage", "lr")
STEP, COVERAGE, RISK = "step/number", "curve/coverage", "curve/risk"
_AXES = {"train/*": "epoch", "val/*": "epoch", "lr": "epoch", "step/*": STEP, RISK: COVERAGE}
_COVERAGES = [number / 20 for number in range(1, 21)]  # the same for all runs, so that they overlay


class WandbRun:
    """Logs a run to W&B. It does nothing until it is `opened`, nor after a failure."""

    def __init__(self) -> None:
        self._session = Session()
        self._entries: dict[int, dict[str, Any]] = {}
        self._shared = False

    @contextmanager
    def opened(self, config: Config, run: Run, list_packages: bool = True) -> Iterator[None]:
        """Open the run. Listing the installed packages takes most of the time that this needs."""
        # A user's WandbLogger logs into this run too, and W&B drops all that has an earlier step.
        method, self._shared = config["method"], has_part(config["trainer"], "logger")
        plain = {"method": shown_name(method["class_path"]), "method_args": method["init_args"]}
        with self._session.opened(
            config["wandb"],
            run.folder,
            id=run.record().id,
            name=run.folder.resolve().name,
            job_type="train",
            list_packages=list_packages,
            config={**config, **plain, "dataset": data_name(config)},
        ):
            with self._session.ignoring_failure():
                for keys, axis in _AXES.items() if self._session.run else ():
                    self._session.run.define_metric(keys, step_metric=axis, step_sync=False)
            yield

    def add_steps(self, before: int, values: StepValues) -> None:
        """Queue the loss and the method's terms at each step, of which `before` came earlier."""
        if self._session.run:
            for number, step in enumerate(values.steps(), start=before + 1):
                entry = {f"step/{name}": value for name, value in step.items()}
                self._entries[number] = entry | {STEP: number}

    def add_epoch(
        self, row: Metrics, samples_by_split: Mapping[str, SampleStats], step: int
    ) -> None:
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
            self._entries.setdefault(step, {}).update(entry)

    def flush(self) -> None:
        entries, self._entries = self._entries, {}
        if self._session.run:
            with self._session.ignoring_failure():
                for step, entry in entries.items():
                    self._session.run.log(entry, step=None if self._shared else step, commit=True)

    def log_history(self, run: Run) -> None:
        """Log the epochs that the folder holds, which have no histograms."""
        if self._session.run:
            for row in run.metrics():
                self.add_epoch(row, {}, int(row["epoch"] or 0))
            self.flush()

    def log_result(self, result: dict[str, Any], outputs: Mapping[str, LabelledSample]) -> None:
        if not (run := self._session.run):
            return
        import wandb

        with self._session.ignoring_failure():
            summary = {"departures": result["departures"]}
            for name in (*METRICS, "aurc", "augrc"):
                summary[f"test/{name}"] = (result["test"] or {}).get(name)
                summary[f"selected/val_{name}"] = result["val"][name]
            run.summary.update(summary)
            curve = risk_coverage(outputs[reported_split(result)])
            for coverage in _COVERAGES:
                run.log({COVERAGE: coverage, RISK: curve.risk_at(coverage)})
            table = wandb.Table(columns=["rule", *METRICS])  # last, as it asks more of the service
            for rule, metrics in compared_rules(result).items():
                table.add_data(rule, *map(metrics.get, METRICS))
            run.log({"result": table})
