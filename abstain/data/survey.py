"""What each column of a user's table is for, and telling the user so."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from abstain.data.columns import Column, fit_column, width
from abstain.data.reading.kinds import kind_of, uselessness
from abstain.data.reading.names import find_column, listed, loose, near_twins, positions
from abstain.data.reading.typist import Typist
from abstain.data.records import Records
from abstain.errors import InputError, warn
from abstain.messages import counted, printable

_LINE_A_COLUMN = 60


class Survey:
    """`typed` holds the columns that may become features. One in `types` is never an id."""

    def __init__(
        self,
        records: Records,
        drop: Sequence[str] | str,
        types: Mapping[str, str],
        group_column: str | None,
        time_column: str | None,
    ) -> None:
        self.records, self.names = records, list(records.cells.columns)
        if isinstance(drop, str):
            drop = [drop] if positions([drop], self.names)[0] >= 0 else drop.split(",")
        self.left_out = {self._find(name): "as you asked" for name in drop}
        self.declared = {self._find(name): kind for name, kind in types.items()}
        self.group = self._find(group_column) if group_column else None
        self.time = self._find(time_column) if time_column else None

        self.kinds = {
            name: self.declared.get(name)
            or ("category" if name == self.group else kind_of(records.cells[name]))
            for name in self.names
            if name not in self.left_out or name in (self.group, self.time)
        }
        self.typist = Typist(records.source, records.file.hints)
        self.typed = self.typist.typed(records.cells, self.kinds, records.file.semicolons)
        self.groups = pd.factorize(self._whole(self.group))[0] if self.group else None
        self.times = self._whole(self.time).to_numpy() if self.time else None
        if self.time and self.kinds[self.time] == "category":
            raise InputError(
                f"{self.time!r} holds neither dates nor numbers, so it gives no order of time. "
                "Write its dates as 2024-01-31, or choose another --data.time_column."
            )

    def fit_columns(self, rows: np.ndarray) -> list[Column]:
        """From these positions among the labelled rows."""
        columns = []
        for name, kind in self.kinds.items():
            values = self.typed[name].iloc[rows]
            column = fit_column(name, kind, values, trend=name != self.time)
            if reason := self._reason(name, kind) or ("constant" if not width(column) else None):
                self.left_out.setdefault(name, reason)
            if name not in self.left_out:
                columns.append(column)
        if not columns:
            reasons = "; ".join(f"{k!r}: {v}" for k, v in list(self.left_out.items())[:5])
            raise InputError(
                f"{self.records.source} has no column to learn from ({reasons or 'it has no other'}"
                "). To keep a column, name its kind, as in --data.types '{zip: category}'."
            )
        self._warn(columns)
        return columns

    def _warn(self, columns: Sequence[Column]) -> None:
        for column in columns:
            if alike := near_twins(column.get("categories", [])):
                warn(f"in {column['name']!r}, {listed(alike)} count as different values.")
        dated = [name for name, kind in self.kinds.items() if kind == "date"]
        if dated and not self.time:
            warn(
                f"there are dates in {listed(dated)}, but the split is not by time. If the model "
                "is for later records, its figures may flatter it: add --data.time_column."
            )

    def lines(self, columns: Sequence[Column]) -> list[str]:
        """A line a column; in a wide table, a line for all columns that were read alike."""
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
            return [f"  {how}: {listed(names, 20)}" for how, names in alike.items()]
        room = min(30, max(map(len, told)))
        return [f"  {printable(name):{room}}  {how}" for name, how in told.items()]

    def _details(self, column: Column) -> str:
        values, details = self.typed[str(column["name"])], []
        if column["kind"] == "category":
            gaps, distinct = (values == "").sum(), values[values != ""].nunique()
            details.append(counted(distinct, "value"))
            if others := (~values.isin(column["categories"])).sum():
                details.append(f"{counted(others, 'row')} with values too rare to learn")
        else:
            gaps, form = values.isna().sum(), "%Y-%m-%d" if column["kind"] == "date" else ".6g"
            details.append(f"{values.min():{form}} to {values.max():{form}}")
        return ", ".join(["", *details, *([counted(gaps, "gap")] if gaps else [])])

    def _reason(self, name: str, kind: str) -> str | None:
        if name == self.group or (name == self.time and kind != "date"):
            return "it decides the split"
        reason = uselessness(name, self.typed[name], kind)
        return reason if name not in self.declared or reason == "empty" else None

    def _find(self, name: str) -> str:
        if loose(name) == loose(self.records.target) and name not in self.names:
            raise InputError(f"{name!r} is the target, so it can have no other part.")
        return find_column(name, self.names, self.records.source)

    def _whole(self, name: str) -> pd.Series:
        values = self.typed[name]
        if len(
            gaps := values.index[values == "" if self.kinds[name] == "category" else values.isna()]
        ):
            raise InputError(
                f"{name!r} decides the split, but row {gaps[0]} of {self.records.source} has none. "
                "Fill it in, or remove that row."
            )
        return values
