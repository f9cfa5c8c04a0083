"""Ranking the settings of a search. Only validation figures are read here."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from abstain.runs.run import Run
from abstain.runs.search_record import SearchRecord, Study
from abstain.runs.sweep_folder import SweepFolder, Trial
from abstain.runtime.errors import InputError
from abstain.runtime.files import write_atomically

_DECIMALS = 12  # equal losses that come from different counts may round differently


@dataclass(frozen=True)
class Score:
    """All that a search needs of a trial, and all that is left of one that has lost.

    Args:
        val: the `val` part of result.json, or None if the trial has diverged.
        error: how it has diverged.
    """

    val: dict[str, Any] | None
    seconds: float | None = None
    error: str | None = None

    def value(self, metric: str) -> float | None:
        if self.val is None:
            return None
        if metric == "error_without_abstention":
            return float(self.val["never_abstain"]["misclassification_error"])
        return float(self.val[metric])


def write_score(folder: SweepFolder, trial: Trial, score: Score) -> None:
    write_atomically(folder.score(trial), json.dumps(asdict(score)) + "\n")


def read_score(folder: SweepFolder, trial: Trial) -> Score | None:
    """Return a trial's score, or None if it has not finished."""
    run = Run(folder.run(trial))
    path = folder.score(trial)
    if run.finished:
        try:
            result = run.result()
            return Score(result["val"], result.get("seconds"))
        except InputError:
            if not path.is_file():  # else another process has just discarded the run
                raise
    with suppress(FileNotFoundError):
        try:
            return Score(**json.loads(path.read_bytes()))
        except (ValueError, TypeError):
            raise InputError(f"{path} is corrupt. Delete it, and run the search again.") from None
    return None


class Standings:
    """The scores of a search's settings. Each trial's is read once.

    Args:
        trials: the search's trials, by name.
        known: scores that are not in the folder yet, by the trial's name.
    """

    def __init__(
        self,
        folder: SweepFolder,
        search: SearchRecord,
        trials: Mapping[str, Trial],
        known: Mapping[str, Score] | None = None,
    ) -> None:
        self.folder = folder
        self.search = search
        self.trials = trials
        self._scores: dict[str, Score | None] = dict(known or {})

    def score(self, name: str) -> Score | None:
        if name not in self._scores:
            self._scores[name] = read_score(self.folder, self.trials[name])
        return self._scores[name]

    def means(self, study: Study) -> dict[int, float]:
        """Return the metric's mean over the searched seeds, by the position of the setting.

        A setting is left out unless it has a value for each of those seeds.
        """
        means = {}
        for position, setting in enumerate(study.settings):
            scores = [self.score(setting.trials[seed]) for seed in study.searched_seeds]
            values = [score.value(self.search.metric) for score in scores if score]
            finite = [value for value in values if value is not None]
            if len(finite) == len(scores):
                means[position] = round(fmean(finite), _DECIMALS)
        return means

    def leader(self, study: Study) -> int | None:
        """Return the position of the best setting so far. In a tie, the earlier one wins."""
        return _lowest(self.means(study))

    def beaten(self, names: set[str]) -> set[str]:
        """Return those of these trials that can no longer win, and need no run folder."""
        beaten = names & self.search.candidates()
        for study in self.search.studies:
            if beaten.isdisjoint(study.trial_names()):
                continue
            means = self.means(study)
            leader = _lowest(means)
            for position, setting in enumerate(study.settings):
                scores = [self.score(setting.trials[seed]) for seed in study.searched_seeds]
                has_diverged = any(score and score.val is None for score in scores)
                if position == leader or not (position in means or has_diverged):
                    beaten -= set(setting.trials.values())
        return beaten


def _lowest(means: Mapping[int, float]) -> int | None:
    return min(means, key=lambda position: (means[position], position), default=None)
