"""Ranking the settings of a search. Only validation figures are read here."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from abstain.decisions.costs import Prices
from abstain.decisions.measures import higher_is_better, measure, output_metric
from abstain.decisions.sample import LabelledSample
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
        val: the `val` part of result.json with the search's metric, or None if the trial has
            diverged.
        error: how it has diverged.
    """

    val: dict[str, Any] | None
    seconds: float | None = None
    error: str | None = None

    def value(self, metric: str) -> float | None:
        """Return the search's metric, or None if the trial has diverged or has no such figure."""
        if self.val is None:
            return None
        if metric == "error_without_abstention":
            return float(self.val["never_abstain"]["misclassification_error"])
        if metric == "best_threshold":
            return float(self.val["best_threshold"]["abstention_loss"])
        value: float | None = self.val.get(metric)
        return value


def measured(metric: str, val: LabelledSample, prices: Prices) -> dict[str, float | None]:
    """Return what a `Score` needs beyond result.json, for a search by this metric."""
    if not output_metric(metric):
        return {}
    if metric == "auroc" and not val.wrong.any():  # it is not defined, but such a trial must win
        return {metric: 1.0}
    return {metric: measure(metric, val, val, prices)}


def write_score(folder: SweepFolder, trial: Trial, score: Score) -> None:
    write_atomically(folder.score(trial), json.dumps(asdict(score)) + "\n")


def read_score(folder: SweepFolder, trial: Trial, metric: str) -> Score | None:
    """Return a trial's score in a search by `metric`, or None if it has not finished."""
    run = Run(folder.run(trial))
    path = folder.score(trial)
    if run.finished:
        try:
            result = run.result()
            val = result["val"]
            if output_metric(metric):
                val = val | measured(metric, run.outputs("val"), run.prices())
            return Score(val, result.get("seconds"))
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
            self._scores[name] = read_score(self.folder, self.trials[name], self.search.metric)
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

    def losses(self, study: Study) -> dict[int, float]:
        """Return the `means`, negated if higher is better."""
        sign = -1 if higher_is_better(self.search.metric) else 1
        return {position: sign * mean for position, mean in self.means(study).items()}

    def leader(self, study: Study) -> int | None:
        """Return the position of the best setting so far. In a tie, the earlier one wins."""
        return _lowest(self.losses(study))

    def beaten(self, names: set[str]) -> set[str]:
        """Return those of these trials that can no longer win, and need no run folder."""
        beaten = names & self.search.candidates()
        for study in self.search.studies:
            if beaten.isdisjoint(study.trial_names()):
                continue
            losses = self.losses(study)
            leader = _lowest(losses)
            for position, setting in enumerate(study.settings):
                scores = [self.score(setting.trials[seed]) for seed in study.searched_seeds]
                values = [score.value(self.search.metric) for score in scores if score]
                is_decided = position in losses or None in values
                if position == leader or not is_decided:
                    beaten -= set(setting.trials.values())
        return beaten


def _lowest(losses: Mapping[int, float]) -> int | None:
    return min(losses, key=lambda position: (losses[position], position), default=None)
