"""Putting together the reason of each row in a batch."""

from collections.abc import Sequence

import numpy as np
from tqdm import tqdm

from abstain.deploy.inputs import InputBatch
from abstain.deploy.reasons.attribution import Attribution
from abstain.deploy.reasons.evidence import describe_pushes, describe_scores
from abstain.deploy.reasons.verdicts import Verdicts
from abstain.runtime.messages import shows_bars
from abstain.tables.columns import Column, spans
from abstain.tables.names import as_text
from abstain.tables.schema import Schema

_SECONDS_WITHOUT_BAR = 2


def reasons_of(
    batch: InputBatch, verdicts: Verdicts, attribution: Attribution | None, schema: Schema
) -> list[str]:
    """Return a reason for each row.

    Args:
        batch: for a table, its `extras` must hold the cells of all the model's columns.
        attribution: None if the model has no columns of its own to name.
    """
    rows = range(len(batch.index))
    if not schema.columns:
        return [verdicts.sentence(row) for row in rows]

    assert batch.extras is not None
    texts = {x["name"]: as_text(batch.extras[x["name"]]).tolist() for x in schema.columns}
    reasons = []
    bar = tqdm(rows, "Reasons", leave=False, disable=not shows_bars(), delay=_SECONDS_WITHOUT_BAR)
    for row in bar:
        cells = {name: column[row] for name, column in texts.items()}
        first, second = verdicts.classes_at_issue(row)
        if attribution is None:
            evidence = [describe_scores(cells, (first, second), schema)]
        else:
            pushes = attribution.pushes(batch.inputs[row], cells, first, second)
            unseen = _unseen_categories(batch.inputs[row], schema.columns)
            names = verdicts.names[first], verdicts.names[second]
            evidence = describe_pushes(pushes, cells, unseen, names, schema)
        reasons.append(" ".join([verdicts.sentence(row), *evidence]))
    return reasons


def _unseen_categories(row: np.ndarray, columns: Sequence[Column]) -> list[str]:
    return [
        column["name"]
        for column, span in spans(columns)
        if column["kind"] == "category" and not row[span].any()
    ]
