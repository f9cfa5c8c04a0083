"""The keys under `data` that a run from scores and a run from answers share."""

from dataclasses import dataclass

from abstain.runtime.errors import InputError, require


@dataclass(frozen=True, kw_only=True)
class TableKeys:
    """How to split a table of another model's outputs, and how to read its file."""

    test_size: float = 0.5
    group_column: str | None = None
    time_column: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    date_order: str | None = None

    def __post_init__(self) -> None:
        require(0 <= self.test_size < 1, "data.test_size", "at least 0 and below 1", self.test_size)
        if self.group_column and self.time_column:
            raise InputError("give only one of --data.group_column and --data.time_column.")
