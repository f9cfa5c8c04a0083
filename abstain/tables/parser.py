"""From cells to numbers, dates and text, by the conventions that a table and its model show."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from numbers import Number

import pandas as pd
from pandas.api.types import (
    is_bool_dtype,
    is_datetime64_any_dtype,
    is_numeric_dtype,
    is_object_dtype,
)

from abstain.runtime.errors import InputError, warn
from abstain.tables import dates, numbers, units
from abstain.tables.columns import kinds_of
from abstain.tables.delimited import Hints
from abstain.tables.names import as_text, is_gap, select
from abstain.tables.schema import Schema

LARGEST = 1e30
AS_WRITTEN = ("category", "text")  # the kinds whose cells stay strings, with "" for a gap


def holds_numbers(values: pd.Series) -> bool:
    return is_numeric_dtype(values) and not is_bool_dtype(values)


@dataclass
class Spelling:
    """How a column is written, as far as it has shown that.

    Args:
        decimal: its decimal mark.
        grouped: whether the other mark parts its thousands.
        semicolons: whether those part the cells of its file.
        order: dmy, mdy or ymd.
    """

    decimal: str | None = None
    grouped: bool = False
    semicolons: bool = False
    unit: str = ""
    order: str | None = None

    def mark_of(self, cells: pd.Series, semicolons: bool) -> str | None:
        """Return the decimal mark, if this spelling tells how to read doubtful cells."""
        if cells.str.contains("," if self.decimal == "." else ".", regex=False).any():
            return self.decimal if self.grouped else None
        return self.decimal if self.decimal == "," or self.semicolons or not semicolons else None


class ColumnParser:
    """Parses cells. A column's spelling, once known, holds for later chunks.

    It is the hint, or else what the column shows, or else what the other columns show, or else what
    the column had in the training data, whose schema is `trained`.
    """

    def __init__(
        self, source: str, hints: Hints, trained: Schema | None = None, legacy_reading: bool = False
    ) -> None:
        self.source, self.hints, self.trained, self.legacy_reading = (
            source,
            hints,
            trained,
            legacy_reading,
        )
        self.spellings = defaultdict[str, Spelling](Spelling)
        self._columns = {each["name"]: each for each in (trained and trained.columns) or []}
        self._usual = {
            name: Spelling(**column["spelling"])
            for name, column in self._columns.items()
            if "spelling" in column
        }
        self._written_kinds: set[str] = set()
        self.may_retype = not trained  # whether another kind would do for a column

    @property
    def date_order(self) -> str | None:
        """The one order of day and month in dates that end with the year, if there is one."""
        if self.hints.date_order in ("dmy", "mdy"):
            return self.hints.date_order
        return _only({each.order for each in self.spellings.values()} - {"ymd"})

    def as_trained(
        self, frame: pd.DataFrame, semicolons: bool, skip: Collection[str] = ()
    ) -> pd.DataFrame:
        """Find and parse the columns that the model takes, except those in `skip`."""
        kinds = kinds_of([column for name, column in self._columns.items() if name not in skip])
        return self.typed(select(frame, list(kinds), self.source), kinds, semicolons)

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
            elif kind in AS_WRITTEN:
                ready[name] = as_text(values).str.normalize("NFC")
            else:
                written[name] = as_text(values)
        self._written_kinds |= {kinds[name] for name in written}

        native = {name: _native(frame[name]) for name in written if kinds[name] == "number"}
        spelt = {name: written[name].where(own.isna(), "") for name, own in native.items()}
        for name, parsed in self._amounts(spelt, semicolons).items():
            ready[name] = parsed.where(native[name].isna(), native[name].to_numpy())
        ready |= self._dates({k: v for k, v in written.items() if kinds[k] == "date"})

        for name, text in written.items():
            unit, mend = self.spellings[name].unit, "Mend or empty that cell"
            if self.may_retype:
                mend += f", or give --data.types '{{{name}: category}}'"
            what = "time" if unit == units.SECONDS else kinds[name] + f" of {unit}" * bool(unit)
            wrong = text[ready[name].isna() & ~is_gap(text)]
            self._refuse(wrong, f"which is not a {what} as the others are", f"{mend}.")
        for name in (name for name, kind in kinds.items() if kind == "number"):
            huge = frame[name][ready[name].abs() > LARGEST]
            self._refuse(huge, "which is too large a number", "Mend or empty that cell.")
        return pd.DataFrame({name: ready[name] for name in kinds})

    def warn_of_unused_hints(self) -> None:
        for hint, kind in (("decimal", "number"), ("date_order", "date")):
            if kind not in self._written_kinds:
                self.hints.warn_if_given(hint, f"on {self.source}, where no {kind} is text")

    def _amounts(self, written: dict[str, pd.Series], semicolons: bool) -> dict[str, pd.Series]:
        seconds, plain = {}, {}
        for name, text in written.items():
            own = self.spellings[name]
            if self.trained:
                own.unit = self._usual.get(name, own).unit
            elif not self.legacy_reading:
                distinct = text.drop_duplicates()
                own.unit = units.unit_of(distinct[~is_gap(distinct)].head(1000))
            if own.unit == units.SECONDS:
                seconds[name] = units.to_seconds(text)
            else:
                text = units.without_unit(text, own.unit) if own.unit else text
                plain[name] = numbers.undecorated(text)
        return seconds | self._numbers(plain, semicolons)

    def _numbers(self, plain: dict[str, pd.Series], semicolons: bool) -> dict[str, pd.Series]:
        doubts = {}
        for name, text in plain.items():
            if not (own := self.spellings[name]).decimal:
                point, comma = numbers.readable(text).values()
                if (point != comma).any():
                    own.decimal = "." if point.sum() >= comma.sum() else ","
                marks = "[.,]" if semicolons or self._may_group_by_points(name) else ","
                doubts[name] = text[point & comma & text.str.contains(marks)]

        shown = _only({each.decimal for each in self.spellings.values()})
        # A file that departs from the training data in one column may do so in all.
        as_usual = not any(
            {self.spellings[name].decimal, usual.decimal} == {".", ","}
            for name, usual in self._usual.items()
        )
        for name, cells in doubts.items():
            if len(cells) and not (own := self.spellings[name]).decimal:
                usual = self._usual.get(name) if as_usual else None
                own.decimal = (
                    self.hints.decimal or (usual and usual.mark_of(cells, semicolons)) or shown
                )
                if not own.decimal:
                    self._ask(cells, "a fraction or in the thousands", "decimal", "'.' or ','")

        parsed = {}
        for name, text in plain.items():
            own = self.spellings[name]
            mark = self.hints.decimal or own.decimal or shown or "."
            parsed[name] = numbers.to_numbers(text, mark)
            if not self.trained and text.str.contains("[.,]").any():
                grouped = text.str.contains("," if mark == "." else ".", regex=False).any()
                own.decimal, own.grouped, own.semicolons = mark, bool(grouped), semicolons
        return parsed

    def _may_group_by_points(self, name: str) -> bool:
        """Return whether the training data suggests that 8.500 in this column is 8500."""
        if (usual := self._usual.get(name)) and usual.decimal:
            return usual.decimal == "," and usual.grouped
        return name in self._columns and abs(self._columns[name]["parts"][0]["fill"]) >= 1000

    def _dates(self, written: dict[str, pd.Series]) -> dict[str, pd.Series]:
        doubts = {}
        for name, text in written.items():
            if not (own := self.spellings[name]).order:
                if self._starts_with_year(name, text):
                    own.order = "ymd"
                    continue
                shown, doubts[name] = dates.orders(text)
                own.order = min(shown, default=None)  # of two, the other's cells are refused

        for name, cells in doubts.items():
            if len(cells) and not (own := self.spellings[name]).order:
                usual = self._usual.get(name, own).order
                if self.trained and usual not in ("dmy", "mdy"):
                    usual = self.trained.date_order
                if not (order := self.date_order or usual):
                    self._ask(cells, "day first or month first", "date_order", "dmy or mdy")
                if not self.date_order:
                    warn(
                        f"the dates of {self.source} are read as {order}, as in the training "
                        f"data. If that is wrong, give {self.hints.prefix}date_order."
                    )
                own.order = order

        for name in written:
            own = self.spellings[name]
            if own.order != "ymd" and self.hints.date_order in ("dmy", "mdy"):
                own.order = self.hints.date_order
        return {
            name: dates.to_dates(text, self.spellings[name].order or "dmy")
            for name, text in written.items()
        }

    def _starts_with_year(self, name: str, text: pd.Series) -> bool:
        if not dates.may_start_with_year(text):
            return False
        if self.hints.date_order:
            return self.hints.date_order == "ymd"
        if self.legacy_reading or (self.trained and name not in self._usual):
            return False  # as the model of an earlier release has learnt them
        usual = self._usual[name].order if self.trained else None
        if (answer := dates.starts_with_year(text, usual)) is None:
            cells = text[~is_gap(text)]
            self._ask(cells, "year first or year last", "date_order", "ymd, dmy or mdy")
        return bool(answer)

    def _ask(self, cells: pd.Series, readings: str, hint: str, values: str) -> None:
        mend = f"Say which with {self.hints.prefix}{hint} {values}."
        self._refuse(cells, f"which may be {readings}", mend)

    def _refuse(self, cells: pd.Series, why: str, mend: str) -> None:
        if len(cells):
            raise InputError(
                f"in row {cells.index[0]} of {self.source}, {cells.name!r} is "
                f"{str(cells.iloc[0])[:60]!r}, {why}. {mend}"
            )


def _native(values: pd.Series) -> pd.Series:
    """Return the cells that are numbers already and so have no spelling, and NaN for the others."""
    if not (is_object_dtype(values) or isinstance(values.dtype, pd.CategoricalDtype)):
        return pd.Series(float("nan"), values.index)
    cells = values.astype(object)
    return cells.where(cells.map(lambda cell: isinstance(cell, Number))).astype("float64")


def _only(found: set[str | None]) -> str | None:
    found = found - {None}
    return found.pop() if len(found) == 1 else None
