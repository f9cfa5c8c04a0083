"""Jobs, as seen by the process that starts and monitors the workers."""

import signal
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from abstain.runs import layout
from abstain.runs.sweep_folder import SweepFolder, Trial
from abstain.runtime.messages import ERROR, WARNING
from abstain.training.stack.history import SAVED_EPOCHS


@dataclass
class Job:
    """What one worker process trains: a single trial, or a stack of trials."""

    folder: SweepFolder
    trials: list[Trial]
    _log_start: int = 0

    @property
    def name(self) -> str:
        return self.trials[0].stack or self.trials[0].name

    @property
    def devices(self) -> int:
        return int(self.trials[0].config["trainer"]["devices"])

    @property
    def may_use_gpu(self) -> bool:
        return self.trials[0].config["trainer"]["accelerator"] != "cpu"

    def pending(self) -> list[Trial]:
        return [trial for trial in self.trials if self.folder.status(trial) == "pending"]

    def is_whole(self, all_trials: Iterable[Trial]) -> bool:
        """Return whether this job still matches how `all_trials`, the whole sweep, is stacked.

        It does if it is one unstacked trial, or exactly the members of one stack.
        """
        names = {trial.name for trial in all_trials if (trial.stack or trial.name) == self.name}
        return names == {trial.name for trial in self.trials}

    def share_done(self) -> float:
        """Return the fraction of the job's epochs that have been saved."""
        trial = self.trials[-1]
        return min(self._saved_epochs(trial) / trial.epochs, 1.0)

    def _saved_epochs(self, trial: Trial) -> int:
        with suppress(FileNotFoundError):  # a stack of a search's candidates has no metrics.csv
            return int((self.folder.stack(self.name) / SAVED_EPOCHS).read_text())
        with suppress(FileNotFoundError):
            lines = (self.folder.run(trial) / layout.METRICS).read_bytes().count(b"\n")
            return max(lines - 1, 0)
        return 0

    def begin(self) -> None:
        """Record where this attempt starts in the log file, which also holds earlier attempts."""
        log = self.folder.log(self.trials[0])
        log.parent.mkdir(exist_ok=True)
        log.touch()
        self._log_start = log.stat().st_size

    def warnings(self) -> list[str]:
        """Return the warnings that this attempt has logged."""
        return [line.removeprefix(WARNING) for line in self._logged() if line.startswith(WARNING)]

    def settle(self, status: int) -> None:
        """Mark the pending trials as failed, after the job's process has exited with `status`."""
        lines = self._logged()
        errors = [line.removeprefix(ERROR) for line in lines if line.startswith(ERROR)]
        reason = (errors or lines or [f"its process ended with status {status}."])[-1]
        if status < 0:
            with suppress(ValueError):
                reason = f"its process was killed by {signal.Signals(-status).name}."
            if status == -9:  # SIGKILL
                reason += " If memory ran out, lower --workers."
        for trial in self.pending():
            self.folder.fail(trial, reason)

    def _logged(self) -> list[str]:
        path = self.folder.log(self.trials[0])
        if not path.is_file():
            return []
        with path.open("rb") as log:
            log.seek(self._log_start)
            return [line for line in log.read().decode(errors="replace").splitlines() if line]
