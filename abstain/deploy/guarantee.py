"""What a certificate is to promise, in the user's terms and in words."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from abstain.decisions.promises import Promise
from abstain.runtime.errors import InputError, require
from abstain.tables.prices import find_class

Limits = float | Mapping[Any, float] | None  # one for all classes, or by class, where None is all
Stored = dict[str, Any]  # a promise as a certificate holds it: `kind`, `limit` and `class`


@dataclass(frozen=True)
class Guarantee:
    """Promises that are to hold together, with this `confidence`."""

    promises: list[Stored]
    confidence: float

    @classmethod
    def of(
        cls, max_error: Limits, max_missed: Limits, max_rejection: float | None, confidence: float
    ) -> Self:
        given = {"max_error": max_error, "max_missed": max_missed, "max_rejection": max_rejection}
        promises = []
        for kind, limits in given.items():
            for name, limit in (limits if isinstance(limits, Mapping) else {None: limits}).items():
                if limit is None:
                    continue
                require(0 < limit < 1, f"--{kind}", "above 0 and below 1, as 0.02 is", limit)
                if kind == "max_missed" and name is None:
                    raise InputError("--max_missed needs a class, as in fraud=0.25.")
                promises.append(
                    {"kind": kind, "limit": limit, "class": None if name is None else str(name)}
                )
        if not promises:
            raise InputError("give at least one of --max_error, --max_missed and --max_rejection.")
        require(0.5 <= confidence < 1, "--confidence", "from 0.5 to below 1", confidence)
        return cls(promises, confidence)

    def spelt_as(self, classes: Sequence[str]) -> "Guarantee":
        """Return it with each class spelt as the model has it."""
        spelt = [
            each
            | {"class": each["class"] and find_class(each["class"], classes, f"--{each['kind']}")}
            for each in self.promises
        ]
        if len({(each["kind"], each["class"]) for each in spelt}) < len(spelt):
            raise InputError("a class has two limits of one kind. Leave one out.")
        return Guarantee(spelt, self.confidence)

    def __str__(self) -> str:
        *first, last = (f"at most {100 * x['limit']:g}% of {limited(x)}" for x in self.promises)
        joined = f"{', '.join(first)} and {last}" if first else last
        return f"{joined}, with {100 * self.confidence:g}% confidence"


def limited(promise: Stored) -> str:
    """Say what a promise limits, to follow "at most 2% of"."""
    if promise["kind"] == "max_rejection":
        return "the samples go to review"
    if promise["kind"] == "max_missed":
        return f"the samples of {promise['class']!r} get a wrong answer"
    return (
        f"the answers {promise['class']!r} are wrong"
        if promise["class"]
        else "the answers are wrong"
    )


def numbered(promise: Stored, classes: Sequence[str]) -> Promise:
    label = classes.index(promise["class"]) if promise["class"] else None
    return Promise(promise["kind"], promise["limit"], label)
