"""Keeping only the score of each trial that can no longer win."""

import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from filelock import Timeout

from abstain.runs.standings import Score, Standings, write_score
from abstain.runs.sweep_folder import SweepFolder, Trial

_WRITING_THREADS = 16  # writing a score is mostly waiting for the disk


class Sieve:
    """Tells which trials of a job are beaten. In a plain sweep, none ever is."""

    def __init__(self, folder: SweepFolder, trials: Sequence[Trial]) -> None:
        self.folder = folder
        self.trials = trials
        self._manifest = folder.read()
        search = self._manifest.search
        self.in_search = search is not None
        self._candidates = search.candidates() if search else set()

    @property
    def metric(self) -> str:
        assert self._manifest.search
        return self._manifest.search.metric

    def is_candidate(self, trial: Trial) -> bool:
        """Return whether a trial needs a run folder only if it wins."""
        return trial.name in self._candidates

    def sift(self, validated: Mapping[int, dict[str, Any]], seconds: float) -> set[int]:
        """Store the scores of a stack's beaten members, and return the numbers of those.

        Args:
            validated: the validation metrics of each member, by its number in the job.
        """
        scores = {self.trials[n].name: Score(val, seconds) for n, val in validated.items()}
        beaten = self._standings(scores).beaten(set(scores))
        numbers = {number for number in validated if self.trials[number].name in beaten}
        losers = [self.trials[number] for number in numbers]
        with ThreadPoolExecutor(_WRITING_THREADS) as threads:
            writes = [threads.submit(discard, self.folder, x, scores[x.name]) for x in losers]
        for write in writes:
            write.result()  # raises any error of its thread
        return numbers

    def diverged(self, trial: Trial, error: Exception) -> None:
        """Record a divergence. It is a candidate's final result, and any other trial's failure."""
        if self.is_candidate(trial):
            discard(self.folder, trial, Score(None, error=str(error)))
        else:
            self.folder.fail(trial, str(error))

    def discard_beaten(self, lock: bool = False) -> None:
        """Replace the run folders of the beaten trials by their scores.

        Args:
            lock: whether to take each trial's lock first, and leave those that another holds.
        """
        if not self.in_search:
            return
        standings = self._standings({})
        with_runs = [trial for trial in self.trials if self.folder.run(trial).exists()]
        beaten = standings.beaten({trial.name for trial in with_runs})
        for trial in with_runs:
            score = standings.score(trial.name)
            if score and trial.name in beaten:
                with suppress(Timeout), self.folder.hold([trial] if lock else [], blocking=False):
                    discard(self.folder, trial, score)

    def _standings(self, known: Mapping[str, Score]) -> Standings:
        assert self._manifest.search
        return Standings(self.folder, self._manifest.search, self._manifest.trials, known)


def discard(folder: SweepFolder, trial: Trial, score: Score) -> None:
    """Store a trial's score, and delete any run folder. What W&B has recorded in it is kept."""
    write_score(folder, trial, score)
    run = folder.run(trial)
    if not run.exists():
        return
    for recording in run.glob("wandb/*run-*"):
        (folder.path / "wandb").mkdir(exist_ok=True)
        recording.rename(folder.path / "wandb" / recording.name)
    # It is renamed first, so that a kill leaves no half of a run under the trial's name.
    discarded = folder.score(trial).with_suffix(".discarded")
    shutil.rmtree(discarded, ignore_errors=True)
    run.rename(discarded)
    shutil.rmtree(discarded)
