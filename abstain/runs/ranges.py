"""The values that a search may give to one key of a config."""

from dataclasses import dataclass
from typing import Any

from abstain.runtime.text import format_value


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`, with both ends. `log` spreads them evenly in logarithm."""

    low: float
    high: float
    log: bool = False
    integer: bool = False

    def __str__(self) -> str:
        return f"{'log:' if self.log else ''}{self.low:.12g}..{self.high:.12g}"


@dataclass(frozen=True)
class Choices:
    """A list of values, in no order."""

    values: list[Any]

    def __str__(self) -> str:
        return ",".join(map(format_value, self.values))


Dimension = Range | Choices
Space = dict[str, Dimension]  # by dotted key
