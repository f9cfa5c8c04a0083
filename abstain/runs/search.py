"""Reading what a search has chosen."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abstain.config.identity import Settings, data_name, settings_of
from abstain.config.live import shown_name
from abstain.runs.ranges import Space
from abstain.runs.search_record import Study
from abstain.runs.standings import Standings
from abstain.runs.sweep_folder import SweepFolder, Trial


@dataclass(frozen=True)
class Choice:
    """What a search has chosen for one data set, method, seed and point of the rest of the grid.

    Args:
        settings: those of the defaults without the searched keys, as `settings_of` gives them.
        space: the range of each searched key. `str` writes one as the command line does.
        searched_seeds: the seeds whose validation rows made this choice.
        shares_test_rows: whether one of those seeds validates on test rows of another seed.
        tried: the number of settings that got a score. It is below the budget if some have failed
            or diverged, or if the space has no more.
        default_values: the value of each searched key in the defaults. None stands for a value
            that the config leaves to a class.
        values: the chosen value of each searched key. This and all of the winner's fields are None
            until the search has ended, and if every setting has failed.
        score: the winner's validation metric, as a mean over the searched seeds.
        default: the trial of the defaults. `SweepFolder.status` says whether it has finished.
        winner: the trial of the chosen setting. It is `default` if the defaults have won.
    """

    data: str
    method: str
    seed: int
    settings: Settings
    space: Space
    searched_seeds: list[int]
    shares_test_rows: bool
    tried: int
    default_values: dict[str, Any]
    values: dict[str, Any] | None
    score: float | None
    default: Trial
    default_run: Path
    winner: Trial | None
    winner_run: Path | None


@dataclass(frozen=True)
class SearchOutcome:
    """A search's protocol and its choices.

    Args:
        budget: the number of settings for each method, including its defaults.
        sampler: "quasi_random", "random" or "tpe".
        metric: the validation metric that chose, under its name in a report.
        first_seeds: the number of seeds that chose for all, or None if each chose for itself.
    """

    budget: int
    sampler: str
    metric: str
    first_seeds: int | None
    choices: list[Choice]


def read_search(path: Path) -> SearchOutcome | None:
    """Return what the search in this folder has chosen, or None if the folder holds no search."""
    folder = SweepFolder(path)
    if not folder.started:
        return None
    manifest = folder.read()
    search = manifest.search
    if search is None:
        return None
    standings = Standings(folder, search, manifest.trials)
    choices = [choice for study in search.studies for choice in _choices(study, standings)]
    return SearchOutcome(search.budget, search.sampler, search.metric, search.first_seeds, choices)


def _choices(study: Study, standings: Standings) -> list[Choice]:
    folder = standings.folder
    means = standings.means(study)
    defaults = study.settings[0]
    searched = tuple(f"{key}." for key in study.space)
    choices = []
    for seed in study.seeds:
        default = standings.trials[defaults.trials[seed]]
        settings = settings_of(default.config)
        values = None
        score = None
        winner = None
        if study.chosen is not None and seed in study.settings[study.chosen].trials:
            chosen = study.settings[study.chosen]
            values = chosen.values
            score = means.get(study.chosen)
            winner = standings.trials[chosen.trials[seed]]
        choice = Choice(
            data=data_name(default.config),
            method=shown_name(settings["method"]),
            seed=seed,
            settings={k: v for k, v in settings.items() if not f"{k}.".startswith(searched)},
            space=study.space,
            searched_seeds=study.searched_seeds,
            shares_test_rows=study.shares_test_rows,
            tried=len(means),
            default_values=defaults.values,
            values=values,
            score=score,
            default=default,
            default_run=folder.run(default),
            winner=winner,
            winner_run=folder.run(winner) if winner else None,
        )
        choices.append(choice)
    return choices
