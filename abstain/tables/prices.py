"""Matching the class names in the user's costs to the classes of the data."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from abstain.decisions.costs import Costs, Prices
from abstain.runtime.errors import InputError, unknown_name
from abstain.tables.names import codes


def prices_for(costs: Costs, classes: Sequence[str], answers: int | None = None) -> Prices:
    """Return the `Prices` for these classes, matching the class names in `costs.mistakes` to them.

    The model can predict only the first `answers` classes. By default, it can predict all.
    """
    listed: dict[tuple[str, str], dict[str, object]] = {}
    for number, mistake in enumerate(costs.mistakes, start=1):
        place = f"mistake {number} of {costs.file or 'the costs'}"
        truth, answer = (find_class(mistake[key], classes, place) for key in ("truth", "answer"))
        if truth == answer:
            raise InputError(f"{place} is a right answer, {truth!r}, which costs 0. Remove it.")
        if (truth, answer) in listed:
            raise InputError(f"{place} repeats an earlier one. Remove either.")
        listed[truth, answer] = {**mistake, "truth": truth, "answer": answer}
    matched = replace(costs, mistakes=list(listed.values())) if listed else costs
    prices = Prices(matched, classes, answers or len(classes))
    if listed:
        _ = prices.table  # building the table raises an error if a mistake has no price
    return prices


def find_class(name: str, classes: Sequence[str], place: str) -> str:
    """Return the class that `name` matches. The error for an unknown name mentions `place`."""
    index = codes(pd.Series([name]), classes)[0]
    if index < 0:
        raise unknown_name(f"class in {place}:", name, classes)
    return classes[index]
