"""Parsing cells as numbers, dates and text, in the format that the table or training data shows."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from numbers import Number
from typing import Any

import numpy as np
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
from abstain.tables.stacked import StackedText

LARGEST = 1e30
_SERIAL_DATE = r"[0-9]{5}([.,][0-9]+)?"  # spreadsheets count the days since 1900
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
        percent: whether every number but 0 has a % sign.
        at_most_100: whether they all have that sign, and none is over 100%.
    """

    decimal: str | None = None
    grouped: bool = False
    semicolons: bool = False
    unit: str = ""
    order: str | None = None
    percent: bool = False
    at_most_100: bool = False

    def to_dict(self) -> dict[str, Any]:
        """Return the fields to store. Those on % signs are left out unless they are set.

        A column without them is then described as in earlier runs, with which it may be compared.
        """
        fields = asdict(self)
        if not self.percent:
            del fields["percent"], fields["at_most_100"]
        return fields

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
        self._warnings: set[str] = set()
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
                written[name] = values if _holds_text(values) else as_text(values)
        self._written_kinds |= {kinds[name] for name in written}

        number_texts = {name: text for name, text in written.items() if kinds[name] == "number"}
        columns |= self._amounts(frame, number_texts, semicolons)
        columns |= self._dates(
            {name: as_text(text) for name, text in written.items() if kinds[name] == "date"}
        )

        stack = StackedText(written, frame.index)
        missing = {name: pd.isna(columns[name].to_numpy()) for name in written}
        incomplete = [name for name in written if missing[name].any()]
        for name, gaps in stack.apply(is_gap, incomplete).items():
            unreadable = missing[name] & ~gaps
            if unreadable.any():
                self._refuse_unreadable(stack.column(name)[unreadable], kinds[name])
        number_columns = {name: columns[name] for name in kinds if kinds[name] == "number"}
        for name, values in number_columns.items():
            huge = abs(values.to_numpy()) > LARGEST
            if huge.any():
                advice = "Correct or empty that cell."
                self._refuse(frame[name][huge], "which is too large a number", advice)
        self._check_percent_signs(number_columns, stack)
        return pd.DataFrame({name: columns[name] for name in kinds})

    def warn_of_unused_hints(self) -> None:
        for hint, kind in (("decimal", "number"), ("date_order", "date")):
            if kind not in self._written_kinds:
                self.hints.warn_if_given(hint, f"on {self.source}, where no {kind} is text")

    def _amounts(
        self, frame: pd.DataFrame, written: dict[str, pd.Series], semicolons: bool
    ) -> dict[str, pd.Series]:
        """Parse number columns from text, removing units and converting times to seconds.

        `written` holds the text of those columns of `frame`. A cell that is a number is kept.
        """
        numeric_cells = {}
        parsed = {}
        unitless = {}
        for name, text in written.items():
            if _may_hold_numbers(frame[name]):
                numeric_cells[name] = _numeric_cells(frame[name])
                text = text.where(np.isnan(numeric_cells[name]), "")
            unit = self._unit(name, text)
            if unit == units.SECONDS:
                parsed[name] = units.to_seconds(as_text(text)).to_numpy()
            else:
                unitless[name] = units.without_unit(as_text(text), unit) if unit else text
        stack = StackedText(unitless, frame.index, numbers.undecorated)
        parsed |= self._numbers(stack, list(unitless), semicolons)
        for name, values in numeric_cells.items():
            parsed[name] = np.where(np.isnan(values), parsed[name], values)
        return {name: pd.Series(values, frame.index, name=name) for name, values in parsed.items()}

    def _unit(self, name: str, text: pd.Series) -> str:
        """Determine the unit of a number column, and return it."""
        spelling = self.spellings[name]
        if self.trained:
            spelling.unit = self._trained_spellings.get(name, spelling).unit
        elif self.legacy_reading or numbers.are_plain(text):
            spelling.unit = ""
        else:
            distinct = as_text(text).drop_duplicates()
            spelling.unit = units.unit_of(distinct[~is_gap(distinct)].head(1000))
        return spelling.unit

    def _numbers(
        self, stack: StackedText, names: list[str], semicolons: bool
    ) -> dict[str, np.ndarray]:
        """Determine the decimal mark of each undecorated column, and parse the column."""
        ambiguous = self._find_marks(stack, names, semicolons)
        shared_mark = _only({spelling.decimal for spelling in self.spellings.values()})
        # If one column's decimal mark differs from training, the other columns' marks may too.
        matches_training = not any(
            {self.spellings[name].decimal, in_training.decimal} == {".", ","}
            for name, in_training in self._trained_spellings.items()
        )
        for name, cells in ambiguous.items():
            spelling = self.spellings[name]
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

        marks = {
            name: self.hints.decimal or self.spellings[name].decimal or shared_mark or "."
            for name in names
        }
        if not self.trained:
            self._record_marks(stack, marks, semicolons)
        parsed: dict[str, np.ndarray] = {}
        for mark in ".,":
            marked = [name for name in names if marks[name] == mark]
            parsed |= stack.apply(partial(numbers.to_numbers, mark=mark), marked)
        return parsed

    def _find_marks(
        self, stack: StackedText, names: list[str], semicolons: bool
    ) -> dict[str, pd.Series]:
        """Set each decimal mark that a column shows. Return the other columns' ambiguous cells."""
        unknown = [name for name in names if not self.spellings[name].decimal]
        fits_point = stack.apply(partial(numbers.readable, mark="."), unknown)
        fits_comma = stack.apply(partial(numbers.readable, mark=","), unknown)
        undecided = []
        for name in unknown:
            if (fits_point[name] == fits_comma[name]).all():
                undecided.append(name)
            elif fits_point[name].sum() >= fits_comma[name].sum():
                self.spellings[name].decimal = "."
            else:
                self.spellings[name].decimal = ","

        points = stack.contains(".", undecided)
        commas = stack.contains(",", undecided)
        ambiguous = {}
        for name in undecided:
            has_mark = commas[name]
            if semicolons or self._may_group_by_points(name):
                has_mark = has_mark | points[name]
            is_ambiguous = fits_point[name] & has_mark
            if is_ambiguous.any():
                ambiguous[name] = stack.column(name)[is_ambiguous]
        return ambiguous

    def _record_marks(self, stack: StackedText, marks: dict[str, str], semicolons: bool) -> None:
        """Record how the training data uses points and commas, given each column's decimal mark."""
        points = stack.contains(".", marks)
        commas = stack.contains(",", marks)
        for name, mark in marks.items():
            if points[name].any() or commas[name].any():
                spelling = self.spellings[name]
                spelling.decimal = mark
                spelling.grouped = bool((commas if mark == "." else points)[name].any())
                spelling.semicolons = semicolons

    def _check_percent_signs(self, columns: dict[str, pd.Series], stack: StackedText) -> None:
        """Record which number columns of the training data have % signs, or compare new data's."""
        signs = stack.contains("%", columns)
        for name, values in columns.items():
            sizes = abs(values.to_numpy())
            signed = signs.get(name, np.zeros(len(sizes), bool))
            unsigned = (sizes > 0) & ~signed
            if not self.trained:
                spelling = self.spellings[name]
                spelling.percent = bool(signed.any() and not unsigned.any())
                spelling.at_most_100 = spelling.percent and not (sizes > 1).any()
            elif name in self._trained_spellings:
                in_training = self._trained_spellings[name]
                if in_training.percent and unsigned.any():
                    self._report_missing_signs(values[unsigned], in_training)
                elif not in_training.percent and signed.any():
                    self._report_new_signs(name)

    def _report_missing_signs(self, values: pd.Series, in_training: Spelling) -> None:
        """Refuse numbers that can hardly be fractions, and warn that others are read as such."""
        if in_training.at_most_100:
            self._refuse(
                as_text(values[values.abs() > 1]),
                "without the % sign that it had in training",
                "Write 12% either with its sign or as 0.12.",
            )
        self._warn_once(
            f"in {self.source}, {values.name!r} lacks the % signs that it had in training. Its "
            "numbers are read as fractions, so 0.5 is 50%."
        )

    def _report_new_signs(self, name: str) -> None:
        median = self._columns[name]["parts"][0]["fill"]
        if abs(median) > 1:  # otherwise the training data may well have held fractions
            self._warn_once(
                f"in {self.source}, {name!r} has % signs, so 50% is read as 0.5. Its median in "
                f"training was {median:.6g}. If that was a percentage too, remove the signs."
            )

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            warn(message)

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

    def _refuse_unreadable(self, cells: pd.Series, kind: str) -> None:
        unit = self.spellings[str(cells.name)].unit
        if (
            self.trained
            and kind == "number"
            and dates.look_like_dates(as_text(cells.head(1))).all()
        ):
            self._refuse(
                cells,
                "which is a date, but the model was trained on numbers in that column",
                "If those were dates that a spreadsheet saved as serial numbers, format them as "
                "dates and fit again.",
            )
        if kind == "date" and as_text(cells.head(1)).str.fullmatch(_SERIAL_DATE).all():
            self._refuse(
                cells,
                "which is not a date",
                "If a spreadsheet saved a date as that serial number, format the column as dates "
                "and save the file again.",
            )
        advice = "Correct or empty that cell"
        if self.may_retype:
            advice += f", or give --data.types '{{{cells.name}: category}}'"
        if unit == units.SECONDS:
            expected = "time"
        elif unit:
            expected = f"{kind} of {unit}"
        else:
            expected = kind
        self._refuse(cells, f"which is not a {expected} as the others are", f"{advice}.")

    def _refuse_ambiguous(self, cells: pd.Series, readings: str, hint: str, values: str) -> None:
        advice = f"Say which with {self.hints.prefix}{hint} {values}."
        self._refuse(cells, f"which may be {readings}", advice)

    def _refuse(self, cells: pd.Series, why: str, advice: str) -> None:
        if len(cells):
            raise InputError(
                f"in row {cells.index[0]} of {self.source}, {cells.name!r} is "
                f"{str(cells.iloc[0])[:60]!r}, {why}. {advice}"
            )


def _holds_text(values: pd.Series) -> bool:
    return isinstance(values.dtype, pd.StringDtype)


def _may_hold_numbers(values: pd.Series) -> bool:
    return is_object_dtype(values.dtype) or isinstance(values.dtype, pd.CategoricalDtype)


def _numeric_cells(values: pd.Series) -> np.ndarray:
    """Return the cells that are already numbers and need no parsing, with NaN for the others."""
    return np.array([cell if isinstance(cell, Number) else np.nan for cell in values], np.float64)


def _only(values: set[str | None]) -> str | None:
    """Return the only value other than None, or None if there is not exactly one."""
    values = values - {None}
    return values.pop() if len(values) == 1 else None
