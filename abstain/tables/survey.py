"""Deciding how to use each column of a user's table, and describing that to the user."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import pluralize, printable
from abstain.tables.checksums import is_repeat
from abstain.tables.columns import (
    MOST_CATEGORIES,
    Column,
    fit_column,
    width,
    with_marked_gaps,
)
from abstain.tables.copies import find_copies
from abstain.tables.extremes import Rounding
from abstain.tables.kinds import kind_of, reason_to_drop
from abstain.tables.names import (
    find_column,
    format_names,
    near_duplicates,
    normalize_name,
    positions,
)
from abstain.tables.nested import parts_of
from abstain.tables.parser import AS_WRITTEN, ColumnParser
from abstain.tables.privacy import common_values
from abstain.tables.records import LabelledTable
from abstain.tables.text import numbering

_WIDE_TABLE_COLUMNS = 60


class ColumnSurvey:
    """Decides each column's kind and use. `typed` holds the parsed columns that may be features."""

    def __init__(
        self,
        records: LabelledTable,
        drop: Sequence[str] | str,
        types: Mapping[str, str],
        group_column: str | None,
        time_column: str | None,
        legacy_reading: bool,
        expert_column: str | None = None,
    ) -> None:
        self.records = records
        self.names = list(records.cells.columns)
        self.legacy_reading = legacy_reading
        if isinstance(drop, str):
            drop = [drop] if positions([drop], self.names)[0] >= 0 else drop.split(",")
        self.left_out = {part: "as you asked" for name in drop for part in self._find_all(name)}
        self.expert = self._find(expert_column) if expert_column else None
        if self.expert:
            self.left_out[self.expert] = "the expert's answers"
        self.declared = {self._find(name): kind for name, kind in types.items()}
        for name in records.uneven:
            if name in self.names and name not in self.declared:
                self.left_out.setdefault(name, "its lists differ in length")
        self.group = self._find(group_column) if group_column else None
        self.time = self._find(time_column) if time_column else None

        self.kinds = {
            name: self.declared.get(name)
            or ("category" if name == self.group else kind_of(records.cells[name], legacy_reading))
            for name in self.names
            if name not in self.left_out or name in (self.group, self.time)
        }
        self.parser = ColumnParser(
            records.source, records.file.hints, legacy_reading=legacy_reading
        )
        self.typed = self.parser.typed(records.cells, self.kinds, records.file.semicolons)
        self.parser.warn_of_unused_hints()
        self.copies: np.ndarray | None = None
        self.groups = pd.factorize(self._split_column(self.group))[0] if self.group else None
        self.times = self._split_column(self.time).to_numpy() if self.time else None
        if self.time and self.kinds[self.time] in AS_WRITTEN:
            raise InputError(
                f"{self.time!r} holds neither dates nor numbers, so it gives no order of time. "
                "Write its dates as 2024-01-31, or choose another --data.time_column."
            )

    def find_copies(self, targets: np.ndarray) -> None:
        """Set `copies` to a group id for each row, if the feature columns show duplicated rows."""
        usable = (name for name in self.kinds if name not in self.left_out)
        kept = [name for name in usable if not self._drop_reason(name, self.kinds[name])]
        texts = [name for name in kept if self.kinds[name] == "text"]
        self.copies = find_copies(self.typed[kept], targets, texts)

    def fit_columns(
        self, rows: np.ndarray, most: int, units: np.ndarray, min_rows: int
    ) -> list[Column]:
        """Learn the encoding of each usable column, and return their descriptions.

        Args:
            rows: the positions, among the labelled rows, of the rows to fit on.
            most: the maximum number of categories to keep for a column.
            units: for each of these rows, the number of its group, or else its own.
            min_rows: in how many of those units a category must occur, and a column with gaps must
                have a number or a date.
        """
        columns = []
        for name, kind in self.kinds.items():
            values = self.typed[name].iloc[rows]
            reason = self._drop_reason(name, kind)
            if kind == "category":
                values = common_values(values, units, min_rows)
                if not reason and (values == "").all():
                    reason = f"no value is in {min_rows} rows or groups"
                    if name in self.declared:
                        warn(f"{name!r} is left out, as {reason}. See --data.min_rows.")
            elif kind != "text" and not reason and _is_sparse(values, units, min_rows):
                reason = f"fewer than {min_rows} rows or groups have a value"
                if name in self.declared:
                    warn(f"{name!r} is left out, as {reason}. See --data.min_rows.")
            column = fit_column(name, kind, values, name != self.time, most)
            if not reason and not width(column):
                reason = "constant"
            if reason:
                self.left_out.setdefault(name, reason)
            if name not in self.left_out:
                if not self.legacy_reading:
                    column = with_marked_gaps(column)
                columns.append(column | self._parsing_keys(name))
        if not columns:
            reasons = "; ".join(f"{k!r}: {v}" for k, v in list(self.left_out.items())[:5])
            raise InputError(
                f"{self.records.source} has no column to learn from ({reasons or 'it has no other'}"
                "). To keep a column, name its kind, as in --data.types '{zip: category}'."
            )
        self._warn(columns)
        return columns

    def _parsing_keys(self, name: str) -> Column:
        """Return the keys of a column's description that say how to parse it in new data."""
        if self.legacy_reading or self.kinds[name] in AS_WRITTEN:
            return {}
        keys: Column = {"spelling": self.parser.spellings[name].to_dict()}
        if name in self.records.list_lengths:
            keys["list_length"] = self.records.list_lengths[name]
        return keys

    def _warn(self, columns: Sequence[Column]) -> None:
        for column in columns:
            alike = near_duplicates(column.get("categories", [])[:MOST_CATEGORIES])
            if alike:
                warn(f"in {column['name']!r}, {format_names(alike)} count as different values.")
        dated = [name for name, kind in self.kinds.items() if kind == "date"]
        if dated and not self.time:
            warn(
                f"there are dates in {format_names(dated)}, but the split is not by time. If the "
                "model will be used on later records, the test figures may be too optimistic. "
                "Add --data.time_column to test on the latest rows."
            )

    def lines(
        self, columns: Sequence[Column], groups: np.ndarray | None, min_rows: int
    ) -> list[str]:
        """Return a line about each column. In a wide table, similar columns share a line.

        A report shows these lines, so they round the extremes that fewer than `min_rows` rows, or
        `groups`, share.
        """
        units = np.arange(len(self.typed)) if groups is None else groups
        wide = len(self.names) > _WIDE_TABLE_COLUMNS
        by_name = {column["name"]: column for column in columns}
        summaries: dict[str, str] = {}
        for name in self.names:
            if name not in by_name:
                summaries[name] = f"left out: {self.left_out[name]}"
            elif wide:
                summaries[name] = by_name[name]["kind"]
            else:
                details = self._details(by_name[name], units, min_rows)
                summaries[name] = by_name[name]["kind"] + details
        if wide:
            alike: dict[str, list[str]] = {}
            for name, summary in summaries.items():
                alike.setdefault(summary, []).append(name)
            return [f"  {summary}: {format_names(names, 20)}" for summary, names in alike.items()]
        padding = min(30, max(map(len, summaries)))
        return [f"  {printable(name):{padding}}  {summary}" for name, summary in summaries.items()]

    def _details(self, column: Column, units: np.ndarray, min_rows: int) -> str:
        values = self.typed[str(column["name"])]
        details = []
        if column["kind"] == "category":
            gaps = (values == "").sum()
            distinct = values[values != ""].nunique()
            details.append(pluralize(distinct, "value"))
            if "rates" in column:
                details.append("encoded by their class rates")
            others = (~values.isin(column["categories"])).sum()
            if others:
                details.append(f"{pluralize(others, 'row')} with values too rare to learn")
        elif column["kind"] == "text":
            gaps = (values == "").sum()
            details.append(pluralize(len(numbering(column["vocabulary"])), "n-gram"))
        elif column["kind"] == "date":
            gaps = values.isna().sum()
            form = "%Y-%m" if min_rows > 1 else "%Y-%m-%d"
            details.append(f"{values.min():{form}} to {values.max():{form}}")
        else:
            gaps = values.isna().sum()
            numbers = values.dropna().to_numpy(np.float64)
            rounding = Rounding(units[values.notna().to_numpy()], min_rows)
            least = rounding.least(numbers).limit
            greatest = rounding.greatest(numbers).limit
            unit = self.parser.spellings[column["name"]].unit
            suffix = f" {printable(unit)}" if unit else ""
            details.append(f"between {least:.6g} and {greatest:.6g}{suffix}")
        if gaps:
            details.append(pluralize(gaps, "gap"))
        return ", ".join(["", *details])

    def _drop_reason(self, name: str, kind: str) -> str | None:
        """Return the reason to leave a column out of the features, or None to keep it."""
        if name == self.group or (name == self.time and kind != "date"):
            return "it decides the split"
        values = self.typed[name]
        if self.copies is not None:
            values = values[~is_repeat(self.copies)]
        reason = reason_to_drop(name, values, kind)
        return reason if name not in self.declared or reason == "empty" else None

    def _find_all(self, name: str) -> list[str]:
        """Return the column of this name, or else the columns made from its dicts or lists."""
        is_column = positions([name], self.names)[0] >= 0
        parts = [] if is_column else parts_of(name, self.names)
        return parts or [self._find(name)]

    def _find(self, name: str) -> str:
        if normalize_name(name) == normalize_name(self.records.target) and name not in self.names:
            raise InputError(f"{name!r} is the target, so no other --data flag may name it.")
        return find_column(name, self.names, self.records.source)

    def _split_column(self, name: str) -> pd.Series:
        """Return a column that decides the split, refusing it if any value is missing."""
        values = self.typed[name]
        missing = values == "" if self.kinds[name] in AS_WRITTEN else values.isna()
        gaps = values.index[missing]
        if len(gaps):
            raise InputError(
                f"{name!r} decides the split, but row {gaps[0]} of {self.records.source} has none. "
                "Fill it in, or remove that row."
            )
        return values


def _is_sparse(values: pd.Series, units: np.ndarray, min_rows: int) -> bool:
    """Return whether so few cells are filled that the column's median and scale would show them."""
    is_filled = values.notna().to_numpy()
    return not is_filled.all() and 0 < len(np.unique(units[is_filled])) < min_rows
