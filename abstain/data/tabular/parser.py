"""From cells to numbers, dates and text, by the conventions that one table shows."""

from collections.abc import Mapping

import pandas as pd
from pandas.api.types import is_bool_dtype, is_datetime64_any_dtype, is_numeric_dtype

from abstain.data.names import as_text, is_gap
from abstain.data.tabular import dates, numbers
from abstain.data.tabular.delimited import Hints
from abstain.runtime.errors import InputError, warn

_LARGEST = 1e30


def holds_numbers(values: pd.Series) -> bool:
    return is_numeric_dtype(values) and not is_bool_dtype(values)


class ColumnParser:
    """Parses cells. A column's decimal mark or date order, once known, holds for later chunks.

    It is the hint, or else what the column shows, or else what the other columns show.

    Args:
        usual_order: that of dates in the training data, for a table that shows none.
    """

    def __init__(self, source: str, hints: Hints, usual_order: str | None = None) -> None:
        self.source, self.hints, self.usual_order = source, hints, usual_order
        self._marks: dict[str, str] = {}
        self._orders: dict[str, str] = {}

    @property
    def date_order(self) -> str | None:
        return self.hints.date_order or _only(set(self._orders.values()))

    def typed(
        self, frame: pd.DataFrame, kinds: Mapping[str, str], semicolons: bool = False
    ) -> pd.DataFrame:
        """Parse the columns in `kinds`. `semicolons` says that 1.234 may be over a thousand."""
        ready, written = dict[str, pd.Series](), dict[str, pd.Series]()
        for name, kind in kinds.items():
            values = frame[name]
            if kind == "number" and is_numeric_dtype(values):
                ready[name] = values.astype("float64")
            elif kind == "date" and is_datetime64_any_dtype(values):
                ready[name] = dates.in_utc(values)
            elif kind == "category":
                ready[name] = as_text(values).str.normalize("NFC")
            else:
                written[name] = as_text(values)
        ready |= self._numbers(
            {k: v for k, v in written.items() if kinds[k] == "number"}, semicolons
        )
        ready |= self._dates({k: v for k, v in written.items() if kinds[k] == "date"})

        for name, text in written.items():
            wrong = ready[name].isna() & ~is_gap(text)
            self._refuse(text[wrong], f"which is not a {kinds[name]} as the others are")
        for name in (name for name, kind in kinds.items() if kind == "number"):
            self._refuse(frame[name][ready[name].abs() > _LARGEST], "which is too large a number")
        return pd.DataFrame({name: ready[name] for name in kinds})

    def _numbers(self, written: dict[str, pd.Series], semicolons: bool) -> dict[str, pd.Series]:
        plain = {name: numbers.undecorated(text) for name, text in written.items()}
        doubts = {}
        for name, text in plain.items():
            if name not in self._marks:
                point, comma = numbers.readable(text).values()
                if (point != comma).any():
                    self._marks[name] = "." if point.sum() >= comma.sum() else ","
                doubts[name] = text[
                    point & comma & text.str.contains("[.,]" if semicolons else ",")
                ]
        shown = _only(set(self._marks.values()))
        for name, cells in doubts.items():
            if len(cells) and name not in self._marks:
                if not (mark := self.hints.decimal or shown):
                    self._ask(cells, "a fraction or in the thousands", "decimal", "'.' or ','")
                self._marks[name] = mark or "."
        return {
            name: numbers.to_numbers(
                text, self.hints.decimal or self._marks.get(name) or shown or "."
            )
            for name, text in plain.items()
        }

    def _dates(self, written: dict[str, pd.Series]) -> dict[str, pd.Series]:
        doubts = {}
        for name, text in written.items():
            if name not in self._orders:
                shown, doubts[name] = dates.orders(text)
                if shown:  # of two, the cells of the other are refused as no dates
                    self._orders[name] = min(shown)
        for name, cells in doubts.items():
            if len(cells) and name not in self._orders:
                if not (order := self.date_order or self.usual_order):
                    self._ask(cells, "day first or month first", "date_order", "dmy or mdy")
                if not self.date_order:
                    warn(
                        f"the dates of {self.source} are read as {order}, as in the training "
                        f"data. If that is wrong, give {self.hints.prefix}date_order."
                    )
                self._orders[name] = order or "dmy"
        return {
            name: dates.to_dates(text, self.hints.date_order or self._orders.get(name, "dmy"))
            for name, text in written.items()
        }

    def _ask(self, cells: pd.Series, readings: str, hint: str, values: str) -> None:
        mend = f"Say which with {self.hints.prefix}{hint} {values}."
        self._refuse(cells, f"which may be {readings}", mend)

    def _refuse(self, cells: pd.Series, why: str, mend: str = "Mend or empty that cell.") -> None:
        if len(cells):
            raise InputError(
                f"in row {cells.index[0]} of {self.source}, {cells.name!r} is "
                f"{str(cells.iloc[0])[:60]!r}, {why}. {mend}"
            )


def _only(found: set[str]) -> str | None:
    return found.pop() if len(found) == 1 else None
