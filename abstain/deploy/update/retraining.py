"""The tables on which an update trains again: a run's own rows, joined with newly labelled ones."""

import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from abstain.config import Config
from abstain.deploy.labelled import ScoredRows
from abstain.deploy.update.sampling import UpdateSplit
from abstain.runs import layout
from abstain.runs.run import Run
from abstain.runs.writer import lock_run
from abstain.runtime.errors import AbstainWarning, InputError
from abstain.runtime.files import write_atomically
from abstain.tables.checksums import file_checksum
from abstain.tables.delimited import Hints
from abstain.tables.kinds import kind_of
from abstain.tables.names import as_text, codes, positions, select
from abstain.tables.parser import ColumnParser, holds_numbers
from abstain.tables.records import LabelledTable
from abstain.tables.schema import Schema

_HINTS = ("encoding", "sheet", "decimal", "date_order")


def write_tables(
    run: Run,
    path: Path,
    hints: Hints,
    rows: ScoredRows,
    split: UpdateSplit,
    folder: Path,
    digest: str,
) -> Config:
    """Write the rows to train and to test on into the new folder, and return their config."""
    config = run.config()
    schema = run.model_record().data
    data = config["data"]["init_args"]
    old_paths = [Path(data[key]) for key in ("path", "test_path") if data.get(key)]
    if not all(map(Path.is_file, old_paths)) or file_checksum(old_paths) != run.record().data:
        raise InputError(
            f"training again needs {' and '.join(map(str, old_paths))} as when {run.folder} was "
            "trained. Restore it, or leave out --retrain."
        )

    target = schema.target or ""
    others = [data.get("group_column"), data.get("time_column"), *rows.prices.costs.columns]
    old_hints = Hints(**{key: data[key] for key in _HINTS})
    old = [_spelt_alike(LabelledTable(x, target, old_hints), schema, others) for x in old_paths]
    with warnings.catch_warnings(action="ignore", category=AbstainWarning):  # it has been read once
        new = _spelt_alike(LabelledTable(path, target, hints), schema, others)
    labelled = rows.sample.labelled
    new[target] = np.array(rows.prices.classes)[rows.sample.target[labelled]]
    tested = split.compared & split.fair()
    test_table = new[tested[labelled]]
    if split.blanks is not None:
        # The new run's certificates must know how many labels were blank. `fit` only counts such
        # rows, so any cells will do.
        blank_rows = test_table.head(math.ceil(split.blanks[tested].sum())).assign(**{target: ""})
        test_table = pd.concat([test_table, blank_rows])
    list_lengths = _list_lengths(schema)
    list_parts = [part for name, length in list_lengths.items() for part in _parts(name, length)]

    kinds = {column["name"]: column["kind"] for column in schema.columns or []}
    data |= dict.fromkeys(_HINTS)
    data |= {
        "types": kinds,
        "drop": [name for name in (*new.columns, *list_parts) if name not in (*kinds, target)],
        "test_path": None,
        "test_size": 0,
    }
    tables = {
        "path": (old_paths[0].stem, pd.concat([*old, new[split.learnt[labelled]]])),
        "test_path": ("newly labelled", test_table),
    }
    with lock_run(folder):
        for key, (name, table) in tables.items():
            if len(table):
                written = (folder / layout.DATA / digest / f"{name}.parquet").absolute()
                write_atomically(written, _with_lists(table, list_lengths).to_parquet(index=False))
                data[key] = str(written)
    dropped = "updated", "extend", "extended_after"
    return {key: value for key, value in config.items() if key not in dropped}


def _spelt_alike(table: LabelledTable, schema: Schema, others: list[Any]) -> pd.DataFrame:
    """Return the labelled rows with parsed cells, so that files of two spellings can be joined.

    A column with a unit or with % signs stays text, or the new model would not learn of those.

    Args:
        others: the group column, the time column and the columns of amounts. Any may be None.
    """
    typed = table.typed(schema)
    for column in schema.columns or []:
        name = column["name"]
        if column["kind"] == "category":
            known = codes(typed[name], column["categories"])
            typed[name] = typed[name].mask(known >= 0, np.array(column["categories"])[known])
        elif column.get("spelling", {}).get("unit"):
            typed[name] = as_text(select(table.cells, [name], table.source)[name])
    group_column = others[0]
    for name in filter(None, others):
        if positions([name], list(typed.columns))[0] < 0:
            cells = select(table.cells, [name], table.source)
            kinds = {name: "category" if name == group_column else kind_of(cells[name])}
            parser = ColumnParser(table.source, table.file.hints)
            typed[name] = parser.typed(cells, kinds, table.file.semicolons)[name]
    described = [*(schema.columns or []), *(schema.amount_columns or [])]
    in_percent = [x["name"] for x in described if x.get("spelling", {}).get("percent")]
    for name in typed.columns[positions(in_percent, list(typed.columns))].unique():
        if holds_numbers(typed[name]):
            typed[name] = typed[name].map(_as_percentage, na_action="ignore").astype("string")
    return typed.assign(**{schema.target or "": table.labels.iloc[table.rows]})


def _as_percentage(fraction: float) -> str:
    # With four decimals or more, the point cannot be taken for a thousands separator.
    return np.format_float_positional(100 * fraction, precision=12, min_digits=4) + "%"


def _list_lengths(schema: Schema) -> dict[str, int]:
    """Return the length of each column of lists from which the model takes numbers."""
    parts = (column for column in schema.columns or [] if "list_length" in column)
    return {part["name"].rpartition(".")[0]: part["list_length"] for part in parts}


def _parts(name: str, length: int) -> list[str]:
    return [f"{name}.{number}" for number in range(length)]


def _with_lists(table: pd.DataFrame, lengths: dict[str, int]) -> pd.DataFrame:
    """Put the numbers that came from lists back into lists, so that the model learns their lengths.

    A number that the model does not take is left empty.
    """
    for name, length in lengths.items():
        parts = _parts(name, length)
        lists = list(table.reindex(columns=parts).to_numpy(np.float64))
        table = table.drop(columns=parts, errors="ignore")
        table[name] = pd.Series(lists, table.index, object)
    return table
