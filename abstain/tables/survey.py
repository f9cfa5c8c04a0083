"""What each column of a user's table is for, and telling the user so."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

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
from abstain.tables.kinds import kind_of, reason_to_drop
from abstain.tables.names import (
    find_column,
    format_names,
    near_duplicates,
    normalize_name,
    positions,
)
from abstain.tables.parser import AS_WRITTEN, ColumnParser
from abstain.tables.records import LabelledTable
from abstain.tables.text import numbering

_LINE_A_COLUMN = 60


class ColumnSurvey:
    """Decides each column's kind and use. `typed` holds those that may become features."""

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
        self.records, self.names, self.legacy_reading = (
            records,
            list(records.cells.columns),
            legacy_reading,
        )
        if isinstance(drop, str):
            drop = [drop] if positions([drop], self.names)[0] >= 0 else drop.split(",")
        self.left_out = {self._find(name): "as you asked" for name in drop}
        self.expert = self._find(expert_column) if expert_column else None
        self.left_out |= {self.expert: "the expert's answers"} if self.expert else {}
        self.declared = {self._find(name): kind for name, kind in types.items()}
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
        self.groups = pd.factorize(self._whole(self.group))[0] if self.group else None
        self.times = self._whole(self.time).to_numpy() if self.time else None
        if self.time and self.kinds[self.time] in AS_WRITTEN:
            raise InputError(
                f"{self.time!r} holds neither dates nor numbers, so it gives no order of time. "
                "Write its dates as 2024-01-31, or choose another --data.time_column."
            )

    def find_copies(self, targets: np.ndarray) -> None:
        """Set `copies`, if the columns that are learnt from show that rows were copied."""
        usable = (name for name in self.kinds if name not in self.left_out)
        kept = [name for name in usable if not self._reason(name, self.kinds[name])]
        texts = [name for name in kept if self.kinds[name] == "text"]
        self.copies = find_copies(self.typed[kept], targets, texts)

    def fit_columns(self, rows: np.ndarray, most: int) -> list[Column]:
        """Learn encodings from these positions among the labelled rows, of up to `most` values."""
        columns = []
        for name, kind in self.kinds.items():
            values = self.typed[name].iloc[rows]
            column = fit_column(name, kind, values, name != self.time, most)
            if reason := self._reason(name, kind) or ("constant" if not width(column) else None):
                self.left_out.setdefault(name, reason)
            if name not in self.left_out:
                column = with_marked_gaps(column) if not self.legacy_reading else column
                columns.append(column | self._reading(name))
        if not columns:
            reasons = "; ".join(f"{k!r}: {v}" for k, v in list(self.left_out.items())[:5])
            raise InputError(
                f"{self.records.source} has no column to learn from ({reasons or 'it has no other'}"
                "). To keep a column, name its kind, as in --data.types '{zip: category}'."
            )
        self._warn(columns)
        return columns

    def _reading(self, name: str) -> Column:
        """Return what a column's description says of how to read it in new data."""
        if self.legacy_reading or self.kinds[name] in AS_WRITTEN:
            return {}
        return {"spelling": asdict(self.parser.spellings[name])}

    def _warn(self, columns: Sequence[Column]) -> None:
        for column in columns:
            if alike := near_duplicates(column.get("categories", [])[:MOST_CATEGORIES]):
                warn(f"in {column['name']!r}, {format_names(alike)} count as different values.")
        dated = [name for name, kind in self.kinds.items() if kind == "date"]
        if dated and not self.time:
            warn(
                f"there are dates in {format_names(dated)}, but the split is not by time. If the "
                "model is for later records, its figures may flatter it: add --data.time_column."
            )

    def lines(self, columns: Sequence[Column]) -> list[str]:
        """Describe each column in a line; in a wide table, all that were read alike in one."""
        wide, read = len(self.names) > _LINE_A_COLUMN, {c["name"]: c for c in columns}
        told = {
            name: f"left out: {self.left_out[name]}"
            if name not in read
            else read[name]["kind"] + ("" if wide else self._details(read[name]))
            for name in self.names
        }
        if wide:
            alike = {
                how: [k for k in told if told[k] == how] for how in dict.fromkeys(told.values())
            }
            return [f"  {how}: {format_names(names, 20)}" for how, names in alike.items()]
        room = min(30, max(map(len, told)))
        return [f"  {printable(name):{room}}  {how}" for name, how in told.items()]

    def _details(self, column: Column) -> str:
        values, details = self.typed[str(column["name"])], []
        if column["kind"] == "category":
            gaps, distinct = (values == "").sum(), values[values != ""].nunique()
            details.append(pluralize(distinct, "value"))
            if "rates" in column:
                details.append("by their class rates")
            if others := (~values.isin(column["categories"])).sum():
                details.append(f"{pluralize(others, 'row')} with values too rare to learn")
        elif column["kind"] == "text":
            gaps = (values == "").sum()
            details.append(pluralize(len(numbering(column["vocabulary"])), "n-gram"))
        else:
            gaps, form = values.isna().sum(), "%Y-%m-%d" if column["kind"] == "date" else ".6g"
            unit = self.parser.spellings[column["name"]].unit
            details.append(
                f"{values.min():{form}} to {values.max():{form}}"
                + f" {printable(unit)}" * bool(unit)
            )
        return ", ".join(["", *details, *([pluralize(gaps, "gap")] if gaps else [])])

    def _reason(self, name: str, kind: str) -> str | None:
        if name == self.group or (name == self.time and kind != "date"):
            return "it decides the split"
        values = self.typed[name]
        reason = reason_to_drop(
            name, values if self.copies is None else values[~is_repeat(self.copies)], kind
        )
        return reason if name not in self.declared or reason == "empty" else None

    def _find(self, name: str) -> str:
        if normalize_name(name) == normalize_name(self.records.target) and name not in self.names:
            raise InputError(f"{name!r} is the target, so it can have no other part.")
        return find_column(name, self.names, self.records.source)

    def _whole(self, name: str) -> pd.Series:
        values = self.typed[name]
        if len(
            gaps := values.index[values == "" if self.kinds[name] in AS_WRITTEN else values.isna()]
        ):
            raise InputError(
                f"{name!r} decides the split, but row {gaps[0]} of {self.records.source} has none. "
                "Fill it in, or remove that row."
            )
        return values
