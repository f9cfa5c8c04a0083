"""What sweep.json says about a search: its options, the settings it has tried, and its choices."""

from typing import Any

from pydantic import BaseModel, ConfigDict

from abstain.runs.ranges import Space


class _Stored(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Setting(_Stored):
    """One point of a search space.

    Args:
        values: the value of each searched key.
        trials: the name of its trial for each seed.
        kept: whether its trials keep their run folders for good. Those of the defaults do, and so
            do those of a setting that has been chosen, even if a larger budget finds a better one.
    """

    values: dict[str, Any]
    trials: dict[int, str]
    kept: bool = False


class Study(_Stored):
    """One choice among the settings of one method on one problem.

    Args:
        group: a name that the studies share which differ only in their seeds.
        builtin: the keys of `space` that the user has given no range for.
        searched_seeds: the seeds whose validation rows make the choice.
        seeds: the seeds on which the defaults and the chosen setting are run.
        settings: those asked for so far. The first holds the defaults.
        chosen: the position of the best setting, once all have been tried.
        shares_test_rows: whether one seed's validation rows are another seed's test rows.
    """

    group: str
    space: Space
    builtin: list[str]
    searched_seeds: list[int]
    seeds: list[int]
    settings: list[Setting]
    chosen: int | None = None
    shares_test_rows: bool = False

    @property
    def key(self) -> tuple[str, tuple[int, ...]]:
        return self.group, tuple(self.searched_seeds)

    def trial_names(self) -> list[str]:
        return [name for setting in self.settings for name in setting.trials.values()]


class SearchRecord(_Stored):
    """A search's options and studies.

    Args:
        budget: the number of settings for each method, including its defaults.
        metric: the validation metric that chooses, under its name in a report.
        first_seeds: the number of seeds that choose for all. With None, each chooses for itself.
    """

    budget: int
    sampler: str
    metric: str
    first_seeds: int | None
    builtin_ranges: bool
    studies: list[Study] = []

    def candidates(self) -> set[str]:
        """Return the names of the trials that need a run folder only if they win."""
        settings = [setting for study in self.studies for setting in study.settings]
        kept = {name for setting in settings if setting.kept for name in setting.trials.values()}
        return {name for setting in settings for name in setting.trials.values()} - kept
