"""The `Search` class, which runs its rounds as sweeps, and then chooses."""

import json
import math
from collections.abc import Callable, Sequence
from itertools import chain, islice
from pathlib import Path

from abstain.config.identity import data_name, grouped
from abstain.config.live import shown_name
from abstain.runs.search_record import SearchRecord, Setting, Study
from abstain.runs.standings import Standings
from abstain.runs.sweep_folder import RESULTS, SweepFolder, Trial
from abstain.runtime.errors import InputError, RunError, warn
from abstain.runtime.messages import info, pluralize
from abstain.sweeps.edits import edited_modules
from abstain.sweeps.grid import Axes, Point
from abstain.sweeps.inspection import Inspector
from abstain.sweeps.planning import merge_search
from abstain.sweeps.results import write_results
from abstain.sweeps.search.losers import Sieve
from abstain.sweeps.search.options import SearchOptions
from abstain.sweeps.search.sampling import History, Values, proposals, rounds_of, size_of
from abstain.sweeps.search.studies import default_trials, plan_studies
from abstain.sweeps.search.variants import Variants, group_of
from abstain.sweeps.sweep import Sweep, with_current_sources
from abstain.sweeps.trials import matching

_DRAWS_PER_SETTING = 20  # a draw is of no use if it repeats a setting, or a class refuses it


class Search:
    """A search and its folder. Creating a `Search` writes no files.

    Args:
        record: the options, and the studies that this command asks for.
        defaults: the trials of those studies' defaults.
        swept: the keys that the grid varies, other than the searched ones.
    """

    def __init__(
        self,
        inspector: Inspector,
        record: SearchRecord,
        defaults: Sequence[Trial],
        swept: Sequence[str],
    ) -> None:
        self.folder = inspector.folder
        self.inspector = inspector
        self.record = record
        self.defaults = {trial.name: trial for trial in defaults}
        searched_keys = (key for study in record.studies for key in study.space)
        self.swept = list(dict.fromkeys([*swept, *searched_keys]))
        self.stack = True
        self.repeated: list[Trial] = []
        self.accepted: list[str] = []
        self._variants = {
            group_of(first): Variants(first, inspector) for first, *_ in grouped(defaults, group_of)
        }
        self._drawn: dict[str, list[Values]] = {}

    @classmethod
    def of_points(cls, path: Path, points: Sequence[Point], options: SearchOptions) -> "Search":
        folder = SweepFolder(path)
        held = folder.read() if folder.started else None
        if held and not held.search:
            raise InputError(f"{path} holds a plain sweep. Give a search another --sweep_dir.")
        inspector = Inspector(folder)
        record, defaults = plan_studies(points, options, held, inspector)
        swept = [key for point in points for key in point.swept]
        return cls(inspector, record, defaults, swept)

    @classmethod
    def in_folder(cls, path: Path) -> "Search":
        """Return the search of all the studies that a folder holds."""
        folder = SweepFolder(path)
        manifest = folder.read()
        assert manifest.search
        defaults = list(map(with_current_sources, default_trials(manifest)))
        return cls(Inspector(folder), manifest.search, defaults, manifest.swept)

    def choose(self, rerun: Axes, stack: bool, accept_edit: Sequence[str] = ()) -> None:
        """Take the options of `Sweep.choose`. A study starts again if `rerun` fits its defaults."""
        self.stack = stack
        defaults = list(self.defaults.values())
        self.accepted = edited_modules(accept_edit, defaults)
        if not rerun:
            return
        wanted = {trial.name for trial in matching(defaults, rerun)}
        held = self.folder.read().trials if self.folder.started else {}
        for study in self.record.studies:
            if wanted.intersection(study.settings[0].trials.values()):
                self.repeated += [held[name] for name in study.trial_names() if name in held]
                study.settings = study.settings[:1]
                study.chosen = None

    def listing(self) -> str:
        """Return one line for each trial of the first round, which needs no scores."""
        self._describe()
        first, *later = rounds_of(self.record.sampler, self.record.budget)
        if later:
            info(f"The settings after the first {len(first)} will depend on the scores.")
        return self._round(first).listing()

    def run(self, execute: Callable[[Sweep], None]) -> None:
        """Run each round with `execute`, choose, and run the winners on any further seeds."""
        self._describe()
        rounds = rounds_of(self.record.sampler, self.record.budget)
        for number, positions in enumerate(rounds, start=1):
            sweep = self._round(positions)
            if not sweep.grid:
                continue
            if len(rounds) > 1:
                info(f"Round {number} of {len(rounds)}.")
            execute(sweep)
            if not self._has_ended(sweep):
                return
            Sieve(self.folder, list(self.folder.read().trials.values())).discard_beaten(lock=True)

        winners = self._winners()
        if any(self.folder.status(trial) != "finished" for trial in winners.grid):
            info("The chosen settings now run on all seeds.")
            execute(winners)
        else:
            with self.folder.editing() as manifest:
                merge_search(manifest, self.record)
            write_results(self.folder)
        self._warn_of_shortfalls()

    def require_success(self) -> None:
        """Raise `RunError` if a trial of the defaults or of a winner has failed."""
        trials = self.folder.read().trials
        kept = [x for study in self.record.studies for x in study.settings if x.kept]
        names = {name for setting in kept for name in setting.trials.values()}
        failed = [name for name in names if self.folder.status(trials[name]) == "failed"]
        if failed:
            path = self.folder.path
            raise RunError(
                f"{pluralize(len(failed), 'trial')} of the defaults or the winners failed. "
                f"{path / RESULTS} gives the reasons, and {path / 'logs'} the logs. Run the same "
                "command again to retry them."
            )

    def _describe(self) -> None:
        """Say what is searched for each method."""
        lines = [f"Searching {self.record.budget} settings for each method, in these ranges:"]
        for study in self.record.studies:
            space = " ".join(f"{key}={dimension}" for key, dimension in study.space.items())
            lines.append(f"  {self._method(study)}: {space or 'the defaults alone'}")
        info("\n".join(dict.fromkeys(lines)))
        if any(study.shares_test_rows for study in self.record.studies):
            warn(
                "each seed splits the data in its own way, so the validation rows on which the "
                "first seeds choose are test rows for other seeds. Their test figures may then "
                "look too good. To keep one split, add --data.seed 0. Or leave out --search_seeds."
            )

    def _method(self, study: Study) -> str:
        return shown_name(self._variants[study.group].default.config["method"]["class_path"])

    def _round(self, positions: range) -> Sweep:
        """Ask for any settings that are missing at these positions, and return their sweep."""
        is_first = positions.start == 0
        standings = None if is_first else self._standings()
        trials = dict(self.defaults) if is_first else {}
        for study in self.record.studies:
            self._ask(study, positions, standings)
            for setting in study.settings[max(positions.start, 1) : positions.stop]:
                for trial in self._trials(study, setting, study.searched_seeds):
                    trials.setdefault(trial.name, trial)
        sweep = self._sweep(list(trials.values()))
        if is_first:
            sweep.repeated = self.repeated
            sweep.accepted = self.accepted
        return sweep

    def _ask(self, study: Study, positions: range, standings: Standings | None) -> None:
        """Add the round's settings to a study. Those that it has already stay as they are."""
        if not positions.start <= len(study.settings) < positions.stop:
            return
        earlier = [setting.values for setting in study.settings[: max(positions.start, 1)]]
        history: History = []
        if standings:  # the defaults are left out, as they may lie outside the space
            losses = standings.losses(study)
            history = [(x, losses.get(n, math.inf)) for n, x in enumerate(earlier) if n > 0]
        key = json.dumps([study.group, positions.stop, history])
        if key not in self._drawn:
            self._drawn[key] = self._draw(study, earlier, history, positions.stop - len(earlier))
        held = [setting.values for setting in study.settings]
        new = [values for values in self._drawn[key] if values not in held]
        for values in new[: positions.stop - len(held)]:
            study.settings.append(Setting(values=values, trials={}))
            study.chosen = None

    def _draw(
        self, study: Study, earlier: list[Values], history: History, count: int
    ) -> list[Values]:
        """Return up to `count` valid settings that are not among the `earlier` ones."""
        if not study.space:
            return []
        variants = self._variants[study.group]
        seen = set(map(json.dumps, earlier))
        proposed = set(map(json.dumps, earlier[1:]))
        drawn: list[Values] = []
        draws = _DRAWS_PER_SETTING * count
        candidates = islice(proposals(self.record.sampler, study.space, history), draws)
        # Among a few values, TPE may keep proposing those that it has tried.
        reserve = islice(proposals("random", study.space, []), draws)
        for values in chain(candidates, reserve):
            text = json.dumps(values)
            if text not in seen and _is_new_and_valid(variants, values):
                drawn.append(values)
            seen.add(text)
            proposed.add(text)
            if len(drawn) == count or len(proposed) == size_of(study.space):
                break
        return drawn

    def _trials(self, study: Study, setting: Setting, seeds: Sequence[int]) -> list[Trial]:
        """Return a setting's trials for these seeds, and note their names in it."""
        variants = self._variants[study.group]
        trials = [variants.trial(setting.values, seed) for seed in seeds]
        setting.trials |= {trial.config["seed"]: trial.name for trial in trials}
        return trials

    def _winners(self) -> Sweep:
        """Choose each study's setting, and return the sweep of those that are not the defaults."""
        standings = self._standings()
        trials = []
        for study in self.record.studies:
            study.chosen = standings.leader(study)
            if study.chosen:
                setting = study.settings[study.chosen]
                setting.kept = True
                trials += self._trials(study, setting, study.seeds)
        for trial in trials:  # one was discarded only if what had beaten it has since gone
            self.folder.score(trial).unlink(missing_ok=True)
        return self._sweep(trials)

    def _sweep(self, trials: Sequence[Trial]) -> Sweep:
        sweep = Sweep(self.folder.path, trials, self.swept)
        sweep.stack = self.stack
        sweep.inspector = self.inspector
        sweep.search = self.record
        return sweep

    def _standings(self) -> Standings:
        return Standings(self.folder, self.record, self.folder.read().trials)

    def _has_ended(self, sweep: Sweep) -> bool:
        """Return whether a round has ended. It has, unless the command does not wait for Slurm."""
        if all(self.folder.status(trial) != "pending" for trial in sweep.grid):
            return True
        info("The search has not chosen yet. Run the command again once these jobs have ended.")
        return False

    def _warn_of_shortfalls(self) -> None:
        """Warn wherever a method has had fewer settings than the budget."""
        standings = self._standings()
        budget = self.record.budget
        fewer: dict[tuple[str, int], None] = {}
        names = set()
        for study in self.record.studies:
            names.update(study.trial_names())
            if len(study.settings) < budget:
                data = data_name(self._variants[study.group].default.config)
                fewer[f"{self._method(study)} on {data}", len(study.settings)] = None
        if fewer:
            counts = ", ".join(f"{count} for {what}" for what, count in fewer)
            warn(f"the ranges gave fewer than {budget} settings: {counts}. Widen them.")

        names &= self.record.candidates()
        scores = [standings.score(name) for name in names]
        diverged = sum(score is not None and score.val is None for score in scores)
        failed = scores.count(None)
        if diverged:
            info(f"{pluralize(diverged, 'trial')} diverged, and could not win.")
        if failed:
            warn(
                f"{pluralize(failed, 'trial')} failed, and took no part in the choice. "
                f"{self.folder.path / RESULTS} gives the reasons. The same command retries them."
            )
        held = self.folder.read().search
        asked = {study.key for study in self.record.studies}
        if held and any(x.chosen is None and x.key not in asked for x in held.studies):
            warn(
                "the folder has further methods or seeds whose search has not ended. To go on with "
                "all of them, give --sweep_dir alone."
            )


def _is_new_and_valid(variants: Variants, values: Values) -> bool:
    """Return whether a setting differs from the defaults, and every class accepts it."""
    default = variants.default
    try:
        return variants.trial(values, default.config["seed"]).name != default.name
    except InputError:
        return False
