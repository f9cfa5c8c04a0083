"""How a search has tuned a row of a report, and the words for that in labels and captions."""

from collections.abc import Collection
from dataclasses import dataclass

from abstain.decisions.measures import higher_is_better
from abstain.reports.options import Column
from abstain.runtime.messages import pluralize

_SAMPLERS = {"quasi_random": "quasi-random", "random": "random", "tpe": "TPE"}


@dataclass(frozen=True)
class Tuning:
    """The options of a search. `SearchOutcome` says what each means."""

    budget: int
    sampler: str
    metric: str
    first_seeds: int | None

    def description(self) -> str:
        """Return the budget and the rule of choice, as words that follow "was tuned"."""
        draws = pluralize(self.budget - 1, f"{_SAMPLERS[self.sampler]} draw")
        budget = f"over {self.budget} settings: its defaults and {draws}."
        best = "highest" if higher_is_better(self.metric) else "lowest"
        heading = Column(self.metric).heading
        if self.first_seeds is None:
            rule = (
                f"Each seed keeps the setting with the {best} {heading} on its own validation rows."
            )
        else:
            rule = (
                f"All seeds use the setting with the {best} {heading} on the validation rows of "
                f"{self._choosing_seeds}."
            )
        return f"{budget} {rule}"

    def contrast(self, others: Collection["Tuning"]) -> list[str]:
        """Return a phrase for each option in which any of the `others` differs."""
        phrases = {
            "budget": f"{self.budget} settings",
            "sampler": _SAMPLERS[self.sampler],
            "metric": f"by {Column(self.metric).heading}",
            "first_seeds": f"chosen on {self._choosing_seeds}",
        }
        return [
            phrase
            for option, phrase in phrases.items()
            if any(getattr(other, option) != getattr(self, option) for other in others)
        ]

    @property
    def _choosing_seeds(self) -> str:
        if self.first_seeds is None:
            return "each seed"
        return "the first seed" if self.first_seeds == 1 else f"the first {self.first_seeds} seeds"
