"""The options of a search, as a command gives them."""

from dataclasses import dataclass

from abstain.runtime.errors import InputError, require, unknown_name

SAMPLERS = ("quasi_random", "random", "tpe")
_DEFAULT_METRIC = "abstention_loss"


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
    return SearchOptions(
        budget,
        sampler or SAMPLERS[0],
        _DEFAULT_METRIC if metric is None else _checked_metric(str(metric)),
        first_seeds,
        builtin_ranges is None or builtin_ranges,
    )


def _checked_metric(name: str) -> str:
    """Return the standard spelling of a report's column, if it is one that has a best."""
    from abstain.decisions.measures import output_metric  # --help loads no NumPy
    from abstain.reports.options import HEADINGS, Column

    metric = name.removeprefix("val_")
    standard = output_metric(metric)
    if not (standard or metric in HEADINGS):
        ranked = [known for known in HEADINGS if Column(known).is_ranked]
        raise unknown_name("--search_metric", name, [*ranked, "error@90", "coverage@5"])
    if not Column(metric).is_ranked:
        raise InputError(
            f"--search_metric {name} cannot tell a better model from one that only abstains more "
            "or less. Give one such as abstention_loss, aurc or error@90."
        )
    return standard or metric


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, int) and value >= least
