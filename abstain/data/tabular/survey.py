"""What each column of a user's table is for, and telling the user so."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from abstain.data.names import find_column, format_names, near_duplicates, normalize_name, positions
from abstain.data.tabular.columns import Column, fit_column, width
from abstain.data.tabular.kinds import kind_of, reason_to_drop
from abstain.data.tabular.parser import ColumnParser
from abstain.data.tabular.records import LabelledTable
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import pluralize, printable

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
        self.parser = ColumnParser(records.source, records.file.hints)
        self.typed = self.parser.typed(records.cells, self.kinds, records.file.semicolons)
        self.groups = pd.factorize(self._whole(self.group))[0] if self.group else None
        self.times = self._whole(self.time).to_numpy() if self.time else None
        if self.time and self.kinds[self.time] == "category":
            raise InputError(
                f"{self.time!r} holds neither dates nor numbers, so it gives no order of time. "
                "Write its dates as 2024-01-31, or choose another --data.time_column."
            )

    def fit_columns(self, rows: np.ndarray) -> list[Column]:
        """Learn the columns' encodings from these positions among the labelled rows."""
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
            if alike := near_duplicates(column.get("categories", [])):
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
            if others := (~values.isin(column["categories"])).sum():
                details.append(f"{pluralize(others, 'row')} with values too rare to learn")
        else:
            gaps, form = values.isna().sum(), "%Y-%m-%d" if column["kind"] == "date" else ".6g"
            details.append(f"{values.min():{form}} to {values.max():{form}}")
        return ", ".join(["", *details, *([pluralize(gaps, "gap")] if gaps else [])])

    def _reason(self, name: str, kind: str) -> str | None:
        if name == self.group or (name == self.time and kind != "date"):
            return "it decides the split"
        reason = reason_to_drop(name, self.typed[name], kind)
        return reason if name not in self.declared or reason == "empty" else None

    def _find(self, name: str) -> str:
        if normalize_name(name) == normalize_name(self.records.target) and name not in self.names:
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


_ROWS, _FEWEST_ERRORS, _LEFT = 4000, 8, 0.02


def warn_of_leaks(
    features: np.ndarray, targets: np.ndarray, rows: np.ndarray, columns: Sequence[Column]
) -> None:
    """Warn of a column from which alone a tree predicts the target on held-out rows."""
    from sklearn.tree import DecisionTreeClassifier

    learn, check = np.array_split(rows[:_ROWS], 2)
    check = check[np.isin(targets[check], targets[learn])]
    errors = len(check) - np.bincount(targets[check], minlength=1).max()
    if errors < _FEWEST_ERRORS or len(set(targets[learn])) > len(learn) / 2:
        return
    edges = np.cumsum([width(column) for column in columns])[:-1]
    halves = (np.split(features[half], edges, axis=1) for half in (learn, check))
    for column, known, new in zip(columns, *halves, strict=True):
        tree = DecisionTreeClassifier(random_state=0).fit(known, targets[learn])
        if (wrong := (tree.predict(new) != targets[check]).sum()) <= _LEFT * errors:
            warn(
                f"{column['name']!r} alone gives away the target, in {1 - wrong / len(check):.1%} "
                "of the rows. If it is not known when you predict, leave it out with --data.drop."
            )
