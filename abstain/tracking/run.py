"""Mirroring a run's metrics and results to W&B. A failure in W&B never stops the run."""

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

_UNPREFIXED_KEYS = ("epoch", "stage", "lr")  # other keys start with the name of a split
STEP = "step/number"
COVERAGE = "curve/coverage"
RISK = "curve/risk"
_AXES = {"train/*": "epoch", "val/*": "epoch", "lr": "epoch", "step/*": STEP, RISK: COVERAGE}
_COVERAGES = [number / 20 for number in range(1, 21)]  # the same for all runs, so that they overlay


class WandbRun:
    """Logs a run to W&B. It does nothing until it is `opened`, nor after a failure."""

    def __init__(self) -> None:
        self._session = Session()
        self._entries: dict[int, dict[str, Any]] = {}
        self._shared_with_logger = False

    @contextmanager
    def opened(self, config: Config, run: Run, list_packages: bool = True) -> Iterator[None]:
        """Open the W&B run. Most of the time this takes is spent on `list_packages`."""
        # A user's WandbLogger logs to this run too, and W&B drops entries whose step is earlier
        # than the last one. So if the trainer has a logger, `flush` lets W&B number the steps.
        self._shared_with_logger = has_part(config["trainer"], "logger")
        method = config["method"]
        method_keys = {
            "method": shown_name(method["class_path"]),
            "method_args": method["init_args"],
        }
        with self._session.opened(
            config["wandb"],
            run.folder,
            id=run.record().id,
            name=run.folder.resolve().name,
            job_type="train",
            list_packages=list_packages,
            config={**config, **method_keys, "dataset": data_name(config)},
        ):
            with self._session.ignoring_failure():
                if self._session.run:
                    for keys, axis in _AXES.items():
                        self._session.run.define_metric(keys, step_metric=axis, step_sync=False)
            yield

    def add_steps(self, before: int, values: StepValues) -> None:
        """Queue each step's loss and method terms. `before` is the number of earlier steps."""
        if self._session.run:
            for number, step in enumerate(values.steps(), start=before + 1):
                entry = {f"step/{name}": value for name, value in step.items()}
                self._entries[number] = entry | {STEP: number}

    def add_epoch(
        self, row: Metrics, samples_by_split: Mapping[str, SampleStats], step: int
    ) -> None:
        """Queue an epoch until `flush`, so that W&B gets no epoch that a resumed run repeats."""
        if not self._session.run:
            return
        import wandb

        with self._session.ignoring_failure():
            entry: dict[str, Any] = {
                key if key in _UNPREFIXED_KEYS else key.replace("_", "/", 1): value
                for key, value in row.items()
                if value is not None
            }
            for split, samples in samples_by_split.items():
                for name in ("margin", "rejector"):
                    values = getattr(samples, name).cpu().double().numpy()
                    entry[f"{split}/{name}"] = wandb.Histogram(values)
            self._entries.setdefault(step, {}).update(entry)

    def flush(self) -> None:
        """Send the queued steps and epochs to W&B."""
        entries = self._entries
        self._entries = {}
        if self._session.run:
            with self._session.ignoring_failure():
                for step, entry in entries.items():
                    wandb_step = None if self._shared_with_logger else step
                    self._session.run.log(entry, step=wandb_step, commit=True)

    def log_history(self, run: Run) -> None:
        """Log the epochs saved in the run folder. The folder has no histograms to log."""
        if self._session.run:
            for row in run.metrics():
                self.add_epoch(row, {}, int(row["epoch"] or 0))
            self.flush()

    def log_result(self, result: dict[str, Any], outputs: Mapping[str, LabelledSample]) -> None:
        """Log the final metrics, the risk-coverage curve and the table that compares rules."""
        run = self._session.run
        if not run:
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
            # The table is logged last, because it needs more from the W&B service than numbers do.
            table = wandb.Table(columns=["rule", *METRICS])
            for rule, metrics in compared_rules(result).items():
                table.add_data(rule, *map(metrics.get, METRICS))
            run.log({"result": table})


def log_finished_run(
    config: Config,
    run: Run,
    result: dict[str, Any],
    outputs: Mapping[str, LabelledSample],
    list_packages: bool,
) -> None:
    """Log a run that has trained in a stack, with the epochs in its folder."""
    tracker = WandbRun()
    with tracker.opened(config, run, list_packages):
        tracker.log_history(run)
        tracker.log_result(result, outputs)
