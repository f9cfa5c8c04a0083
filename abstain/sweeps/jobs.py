"""A job is what one process trains: a trial, or a stack of them. This is its supervisor's side."""

import signal
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass

from abstain.runs import layout
from abstain.runs.sweep_folder import SweepFolder, Trial
from abstain.runtime.messages import ERROR, WARNING


@dataclass
class Job:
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

    def is_whole(self, held: Iterable[Trial]) -> bool:
        """Return whether its trials are one that trains alone, or exactly a stack's members."""
        names = {trial.name for trial in held if (trial.stack or trial.name) == self.name}
        return names == {trial.name for trial in self.trials}

    def share_done(self) -> float:
        """Return the share of its epochs that is saved."""
        trial = self.trials[-1]
        try:
            rows = (self.folder.run(trial) / layout.METRICS).read_bytes().count(b"\n") - 1
        except FileNotFoundError:
            return 0.0
        return min(max(rows, 0) / trial.epochs, 1.0)

    def begin(self) -> None:
        """Note where this attempt starts in the log, which keeps the earlier ones."""
        log = self.folder.log(self.trials[0])
        log.parent.mkdir(exist_ok=True)
        log.touch()
        self._log_start = log.stat().st_size

    def warnings(self) -> list[str]:
        return [line.removeprefix(WARNING) for line in self._logged() if line.startswith(WARNING)]

    def settle(self, status: int) -> None:
        """Mark all that is still pending as failed, once its process has ended with `status`."""
        lines = self._logged()
        errors = [line.removeprefix(ERROR) for line in lines if line.startswith(ERROR)]
        reason = (errors or lines or [f"its process ended with status {status}."])[-1]
        if status < 0:
            with suppress(ValueError):
                reason = f"its process was killed by {signal.Signals(-status).name}."
            reason += " If memory ran out, lower --workers." if status == -9 else ""
        for trial in self.pending():
            self.folder.fail(trial, reason)

    def _logged(self) -> list[str]:
        if not (path := self.folder.log(self.trials[0])).is_file():
            return []
        with path.open("rb") as log:
            log.seek(self._log_start)
            return [line for line in log.read().decode(errors="replace").splitlines() if line]
