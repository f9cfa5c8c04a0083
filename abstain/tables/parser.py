"""Parsing cells as numbers, dates and text, in the format that the table or training data shows."""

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
AS_WRITTEN = ("category", "text")  # these kinds stay strings, with "" for a missing value


def holds_numbers(values: pd.Series) -> bool:
    return is_numeric_dtype(values) and not is_bool_dtype(values)


@dataclass
class Spelling:
    """The format of a column's cells, as far as it is known from the cells read so far.

    Args:
        decimal: the decimal mark, "." or ",".
        grouped: whether the other mark is used as a thousands separator.
        semicolons: whether the file's delimiter is a semicolon.
        unit: the unit written with each number, or "" for none.
        order: the order of a date's fields: dmy, mdy or ymd.
    """

    decimal: str | None = None
    grouped: bool = False
    semicolons: bool = False
    unit: str = ""
    order: str | None = None

    def mark_of(self, cells: pd.Series, semicolons: bool) -> str | None:
        """Return the decimal mark for ambiguous cells such as 1,234, or None if it is unclear.

        `semicolons` says whether the file that these cells come from is delimited by semicolons.
        """
        if cells.str.contains("," if self.decimal == "." else ".", regex=False).any():
            return self.decimal if self.grouped else None
        return self.decimal if self.decimal == "," or self.semicolons or not semicolons else None


class ColumnParser:
    """Parses a table's cells. Once a column's format is known, it is reused for later chunks.

    The format comes from the first of these that decides it: the user's hints, the column's own
    cells, the other columns, and the same column in the training data, whose schema is `trained`.
    For the decimal mark, the training data comes before the other columns, unless one of them
    contradicts it.
    """

    def __init__(
        self, source: str, hints: Hints, trained: Schema | None = None, legacy_reading: bool = False
    ) -> None:
        self.source = source
        self.hints = hints
        self.trained = trained
        self.legacy_reading = legacy_reading
        self.spellings = defaultdict[str, Spelling](Spelling)
        self._columns = {column["name"]: column for column in (trained and trained.columns) or []}
        self._trained_spellings = {
            name: Spelling(**column["spelling"])
            for name, column in self._columns.items()
            if "spelling" in column
        }
        self._written_kinds: set[str] = set()
        self.may_retype = not trained  # whether errors may suggest changing a column's kind

    @property
    def date_order(self) -> str | None:
        """The order, dmy or mdy, shared by all dates that end with the year; otherwise None."""
        if self.hints.date_order in ("dmy", "mdy"):
            return self.hints.date_order
        return _only({spelling.order for spelling in self.spellings.values()} - {"ymd"})

    def as_trained(
        self, frame: pd.DataFrame, semicolons: bool, skip: Collection[str] = ()
    ) -> pd.DataFrame:
        """Find and parse the columns that the model takes, except those in `skip`."""
        kinds = kinds_of([column for name, column in self._columns.items() if name not in skip])
        return self.typed(select(frame, list(kinds), self.source), kinds, semicolons)

    def typed(
        self, frame: pd.DataFrame, kinds: Mapping[str, str], semicolons: bool = False
    ) -> pd.DataFrame:
        """Parse the columns in `kinds`, which maps each column's name to its kind.

        `semicolons` says that the file is delimited by semicolons. In such a file, 1.234 may mean
        1234.
        """
        columns = dict[str, pd.Series]()
        written = dict[str, pd.Series]()
        for name, kind in kinds.items():
            values = frame[name]
            if kind == "number" and is_numeric_dtype(values):
                columns[name] = values.astype("float64")
            elif kind == "date" and is_datetime64_any_dtype(values):
                columns[name] = dates.in_utc(values)
            elif kind in AS_WRITTEN:
                columns[name] = as_text(values).str.normalize("NFC")
            else:
                written[name] = as_text(values)
        self._written_kinds |= {kinds[name] for name in written}

        numeric_cells = {
            name: _numeric_cells(frame[name]) for name in written if kinds[name] == "number"
        }
        number_texts = {
            name: written[name].where(numeric.isna(), "") for name, numeric in numeric_cells.items()
        }
        for name, parsed in self._amounts(number_texts, semicolons).items():
            columns[name] = parsed.where(numeric_cells[name].isna(), numeric_cells[name].to_numpy())
        columns |= self._dates(
            {name: text for name, text in written.items() if kinds[name] == "date"}
        )

        for name, text in written.items():
            unit = self.spellings[name].unit
            advice = "Mend or empty that cell"
            if self.may_retype:
                advice += f", or give --data.types '{{{name}: category}}'"
            if unit == units.SECONDS:
                expected = "time"
            elif unit:
                expected = f"{kinds[name]} of {unit}"
            else:
                expected = kinds[name]
            wrong = text[columns[name].isna() & ~is_gap(text)]
            self._refuse(wrong, f"which is not a {expected} as the others are", f"{advice}.")
        for name in (name for name, kind in kinds.items() if kind == "number"):
            huge = frame[name][columns[name].abs() > LARGEST]
            self._refuse(huge, "which is too large a number", "Mend or empty that cell.")
        return pd.DataFrame({name: columns[name] for name in kinds})

    def warn_of_unused_hints(self) -> None:
        for hint, kind in (("decimal", "number"), ("date_order", "date")):
            if kind not in self._written_kinds:
                self.hints.warn_if_given(hint, f"on {self.source}, where no {kind} is text")

    def _amounts(self, written: dict[str, pd.Series], semicolons: bool) -> dict[str, pd.Series]:
        """Parse number columns from text, removing units and converting times to seconds."""
        seconds = {}
        plain = {}
        for name, text in written.items():
            spelling = self.spellings[name]
            if self.trained:
                spelling.unit = self._trained_spellings.get(name, spelling).unit
            elif not self.legacy_reading:
                distinct = text.drop_duplicates()
                spelling.unit = units.unit_of(distinct[~is_gap(distinct)].head(1000))
            if spelling.unit == units.SECONDS:
                seconds[name] = units.to_seconds(text)
            else:
                text = units.without_unit(text, spelling.unit) if spelling.unit else text
                plain[name] = numbers.undecorated(text)
        return seconds | self._numbers(plain, semicolons)

    def _numbers(self, plain: dict[str, pd.Series], semicolons: bool) -> dict[str, pd.Series]:
        """Determine the decimal mark of each undecorated column, and parse the column."""
        ambiguous = {}
        for name, text in plain.items():
            spelling = self.spellings[name]
            if not spelling.decimal:
                point, comma = numbers.readable(text).values()
                if (point != comma).any():
                    spelling.decimal = "." if point.sum() >= comma.sum() else ","
                marks = "[.,]" if semicolons or self._may_group_by_points(name) else ","
                ambiguous[name] = text[point & comma & text.str.contains(marks)]

        shared_mark = _only({spelling.decimal for spelling in self.spellings.values()})
        # If one column's decimal mark differs from training, the other columns' marks may too.
        matches_training = not any(
            {self.spellings[name].decimal, in_training.decimal} == {".", ","}
            for name, in_training in self._trained_spellings.items()
        )
        for name, cells in ambiguous.items():
            spelling = self.spellings[name]
            if len(cells) and not spelling.decimal:
                in_training = self._trained_spellings.get(name) if matches_training else None
                spelling.decimal = (
                    self.hints.decimal
                    or (in_training and in_training.mark_of(cells, semicolons))
                    or shared_mark
                )
                if not spelling.decimal:
                    self._refuse_ambiguous(
                        cells, "a fraction or in the thousands", "decimal", "'.' or ','"
                    )

        parsed = {}
        for name, text in plain.items():
            spelling = self.spellings[name]
            mark = self.hints.decimal or spelling.decimal or shared_mark or "."
            parsed[name] = numbers.to_numbers(text, mark)
            if not self.trained and text.str.contains("[.,]").any():
                grouped = text.str.contains("," if mark == "." else ".", regex=False).any()
                spelling.decimal = mark
                spelling.grouped = bool(grouped)
                spelling.semicolons = semicolons
        return parsed

    def _may_group_by_points(self, name: str) -> bool:
        """Return whether the training data suggests that 8.500 in this column is 8500."""
        in_training = self._trained_spellings.get(name)
        if in_training and in_training.decimal:
            return in_training.decimal == "," and in_training.grouped
        return name in self._columns and abs(self._columns[name]["parts"][0]["fill"]) >= 1000

    def _dates(self, written: dict[str, pd.Series]) -> dict[str, pd.Series]:
        """Determine the order of day, month and year in each column, and parse the column."""
        ambiguous = {}
        for name, text in written.items():
            spelling = self.spellings[name]
            if not spelling.order:
                if self._starts_with_year(name, text):
                    spelling.order = "ymd"
                    continue
                orders, ambiguous[name] = dates.orders(text)
                # If both orders occur, the cells in the other order are refused later.
                spelling.order = min(orders, default=None)

        for name, cells in ambiguous.items():
            spelling = self.spellings[name]
            if len(cells) and not spelling.order:
                trained_order = self._trained_spellings.get(name, spelling).order
                if self.trained and trained_order not in ("dmy", "mdy"):
                    trained_order = self.trained.date_order
                order = self.date_order or trained_order
                if not order:
                    self._refuse_ambiguous(
                        cells, "day first or month first", "date_order", "dmy or mdy"
                    )
                if not self.date_order:
                    warn(
                        f"the dates of {self.source} are read as {order}, as in the training "
                        f"data. If that is wrong, give {self.hints.prefix}date_order."
                    )
                spelling.order = order

        for name in written:
            spelling = self.spellings[name]
            if spelling.order != "ymd" and self.hints.date_order in ("dmy", "mdy"):
                spelling.order = self.hints.date_order
        return {
            name: dates.to_dates(text, self.spellings[name].order or "dmy")
            for name, text in written.items()
        }

    def _starts_with_year(self, name: str, text: pd.Series) -> bool:
        if not dates.may_start_with_year(text):
            return False
        if self.hints.date_order:
            return self.hints.date_order == "ymd"
        if self.legacy_reading or (self.trained and name not in self._trained_spellings):
            return False  # a model from an earlier release was trained with the year last
        trained_order = self._trained_spellings[name].order if self.trained else None
        year_first = dates.starts_with_year(text, trained_order)
        if year_first is None:
            cells = text[~is_gap(text)]
            self._refuse_ambiguous(
                cells, "year first or year last", "date_order", "ymd, dmy or mdy"
            )
        return bool(year_first)

    def _refuse_ambiguous(self, cells: pd.Series, readings: str, hint: str, values: str) -> None:
        advice = f"Say which with {self.hints.prefix}{hint} {values}."
        self._refuse(cells, f"which may be {readings}", advice)

    def _refuse(self, cells: pd.Series, why: str, advice: str) -> None:
        if len(cells):
            raise InputError(
                f"in row {cells.index[0]} of {self.source}, {cells.name!r} is "
                f"{str(cells.iloc[0])[:60]!r}, {why}. {advice}"
            )


def _numeric_cells(values: pd.Series) -> pd.Series:
    """Return the cells that are already numbers and need no parsing, with NaN for the others."""
    if not (is_object_dtype(values) or isinstance(values.dtype, pd.CategoricalDtype)):
        return pd.Series(float("nan"), values.index)
    cells = values.astype(object)
    return cells.where(cells.map(lambda cell: isinstance(cell, Number))).astype("float64")


def _only(values: set[str | None]) -> str | None:
    """Return the only value other than None, or None if there is not exactly one."""
    values = values - {None}
    return values.pop() if len(values) == 1 else None
