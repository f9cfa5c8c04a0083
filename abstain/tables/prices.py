"""The user's costs, with their classes spelt as the data has them."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from abstain.decisions.costs import Costs, Prices
from abstain.runtime.errors import InputError, unknown_name
from abstain.tables.names import codes


def prices_for(costs: Costs, classes: Sequence[str], answers: int | None = None) -> Prices:
    """Match the listed mistakes to these classes, of which a model knows the first `answers`."""
    listed: dict[tuple[str, str], dict[str, object]] = {}
    for number, each in enumerate(costs.mistakes, start=1):
        place = f"mistake {number} of {costs.file or 'the costs'}"
        truth, answer = (find_class(each[key], classes, place) for key in ("truth", "answer"))
        if truth == answer:
            raise InputError(f"{place} is a right answer, {truth!r}, which costs 0. Remove it.")
        if (truth, answer) in listed:
            raise InputError(f"{place} repeats an earlier one. Remove either.")
        listed[truth, answer] = {**each, "truth": truth, "answer": answer}
    matched = replace(costs, mistakes=list(listed.values())) if listed else costs
    prices = Prices(matched, classes, answers or len(classes))
    if listed:
        _ = prices.table  # which finds a mistake with no price
    return prices


def find_class(name: str, classes: Sequence[str], place: str) -> str:
    if (number := codes(pd.Series([name]), classes)[0]) < 0:
        raise unknown_name(f"class in {place}:", name, classes)
    return classes[number]
