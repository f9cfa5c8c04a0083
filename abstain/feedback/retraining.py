"""A run that trains again, on a table run's own rows and newly labelled ones."""

import io
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from abstain.config import Config
from abstain.feedback.batch import NewBatch
from abstain.feedback.sampling import Sample
from abstain.runs import layout
from abstain.runs.run import Run
from abstain.runs.writer import lock_run
from abstain.runtime.errors import AbstainWarning, InputError
from abstain.runtime.files import write_atomically
from abstain.tables.checksums import file_checksum
from abstain.tables.delimited import Hints
from abstain.tables.kinds import kind_of
from abstain.tables.names import as_text, codes, positions, select
from abstain.tables.parser import ColumnParser
from abstain.tables.records import LabelledTable
from abstain.tables.schema import Schema

_HINTS = ("encoding", "sheet", "decimal", "date_order")


def write_tables(
    run: Run, path: Path, hints: Hints, batch: NewBatch, sample: Sample, folder: Path, digest: str
) -> Config:
    """Put the rows to train and to test on into the new folder, and return the config for them."""
    config, schema = run.config(), run.description().data
    data = config["data"]["init_args"]
    paths = [Path(data[key]) for key in ("path", "test_path") if data.get(key)]
    if not all(map(Path.is_file, paths)) or file_checksum(paths) != run.record()["data"]:
        raise InputError(
            f"training again needs {' and '.join(map(str, paths))} as when {run.folder} was "
            "trained. Restore it, or leave out --retrain."
        )
    more = [data.get("group_column"), data.get("time_column"), *batch.prices.costs.columns]
    own, target = Hints(**{key: data[key] for key in _HINTS}), schema.target or ""
    old = [_spelt_alike(LabelledTable(each, target, own), schema, more) for each in paths]
    with warnings.catch_warnings(action="ignore", category=AbstainWarning):  # it has been read once
        new = _spelt_alike(LabelledTable(path, target, hints), schema, more)
    new[target] = np.array(batch.prices.classes)[batch.outputs.target[batch.labelled]]
    tested = sample.compared & (False if sample.fair is None else sample.fair)
    tables = {
        "path": pd.concat([*old, new[sample.learnt[batch.labelled]]]),
        "test_path": new[tested[batch.labelled]],
    }
    kinds = {each["name"]: each["kind"] for each in schema.columns or []}
    drop = [name for name in new.columns if name not in (*kinds, target)]
    data |= dict.fromkeys(_HINTS) | {
        "types": kinds,
        "drop": drop,
        "test_path": None,
        "test_size": 0,
    }
    names = {"path": f"{paths[0].stem}.parquet", "test_path": "newly labelled.parquet"}
    with lock_run(folder):
        for key, table in ((key, table) for key, table in tables.items() if len(table)):
            data[key] = str((folder / layout.DATA / digest / names[key]).absolute())
            table.to_parquet(content := io.BytesIO(), index=False)
            write_atomically(Path(data[key]), content.getvalue())
    return {k: v for k, v in config.items() if k not in ("updated", "extend", "extended_after")}


def _spelt_alike(table: LabelledTable, schema: Schema, more: list[Any]) -> pd.DataFrame:
    """Return the labelled rows with parsed cells, so that files of two spellings can be joined.

    A column with a unit stays text, or the new model would not learn to read that.
    """
    typed, columns = table.typed(schema), list(table.cells.columns)
    for column in schema.columns or []:
        name, place = column["name"], positions([column["name"]], columns)[0]
        if column["kind"] == "category":
            known = codes(typed[name], column["categories"])
            typed[name] = typed[name].mask(known >= 0, np.array(column["categories"])[known])
        elif column.get("spelling", {}).get("unit") and place >= 0:
            typed[name] = as_text(table.cells.iloc[:, place])
    for name in (x for x in filter(None, more) if positions([x], list(typed.columns))[0] < 0):
        cells = select(table.cells, [name], table.source)
        kinds = {name: "category" if name == more[0] else kind_of(cells[name])}
        parser = ColumnParser(table.source, table.file.hints)
        typed[name] = parser.typed(cells, kinds, table.file.semicolons)[name]
    return typed.assign(**{schema.target or "": table.labels.iloc[table.rows]})
