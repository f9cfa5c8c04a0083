"""The options of a search, as a command gives them."""

from dataclasses import dataclass

from abstain.runtime.errors import InputError, require, unknown_name

SAMPLERS = ("quasi_random", "random", "tpe")
METRICS = ("abstention_loss", "aurc", "augrc", "error_without_abstention")


@dataclass(frozen=True)
class SearchOptions:
    """See `SearchRecord` for what each means."""

    budget: int
    sampler: str
    metric: str
    first_seeds: int | None
    builtin_ranges: bool


def search_options(
    budget: int | None,
    sampler: str | None,
    metric: str | None,
    first_seeds: int | None,
    builtin_ranges: bool | None,
) -> SearchOptions | None:
    """Check the options, and fill in those that are None. Without a budget there is no search."""
    if budget is None:
        others = {
            "--sampler": sampler,
            "--search_metric": metric,
            "--search_seeds": first_seeds,
            "--builtin_ranges": builtin_ranges,
        }
        for flag, value in others.items():
            if value is not None:
                raise InputError(f"{flag} is for a search. Give its budget too, as --search 20.")
        return None
    require(_is_count(budget, 2), "--search", "a number of settings, at least 2", budget)
    is_valid = first_seeds is None or _is_count(first_seeds, 1)
    require(is_valid, "--search_seeds", "a number of seeds, at least 1", first_seeds)
    if sampler not in (None, *SAMPLERS):
        raise unknown_name("--sampler", str(sampler), SAMPLERS)
    if metric not in (None, *METRICS):
        raise unknown_name("--search_metric", str(metric), METRICS)
    return SearchOptions(
        budget,
        sampler or SAMPLERS[0],
        metric or METRICS[0],
        first_seeds,
        builtin_ranges is None or builtin_ranges,
    )


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, int) and value >= least
