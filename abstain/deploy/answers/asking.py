"""Calling the user's function for each model that a case needs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from abstain.config.answers import ModelColumns
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import pluralize
from abstain.tables.names import format_names, positions

Ask = Callable[[dict[str, Any]], Mapping[str, Any]]
_MOST_CHARACTERS = 200


def require_functions(ask: Any, models: Sequence[ModelColumns]) -> None:
    """Refuse `ask` unless it has a function for each model. It may have some for other models."""
    names = [model.name for model in models]
    if not (isinstance(ask, Mapping) and all(callable(ask.get(name)) for name in names)):
        raise InputError(f"ask must be a dict with a function for each of {format_names(names)}.")


def with_replies(
    cases: pd.DataFrame, rows: Sequence[int], model: ModelColumns, function: Ask
) -> pd.DataFrame:
    """Ask a model about the cases at these positions, and return all cases with its columns.

    Why a call has failed is written in the model's column of failures.
    """
    replies = [_call(function, case, model) for case in cases.iloc[list(rows)].to_dict("records")]
    failures = [x[model.failure_column] for x in replies if model.failure_column in x]
    if failures:
        warn(
            f"{pluralize(len(failures), 'call')} to {model.name!r} failed, so those cases move "
            f"on. The first said: {failures[0]}"
        )
    filled = cases.copy()
    for name in [*model.reply_columns, model.failure_column]:
        (place,) = positions([name], list(cases.columns))
        cells = cases.iloc[:, place].tolist() if place >= 0 else [None] * len(cases)
        for row, reply in zip(rows, replies, strict=True):
            cells[row] = reply.get(name)
        column = name if place < 0 else cases.columns[place]
        filled[column] = pd.Series(cells, cases.index, object).infer_objects()
    return filled


def _call(function: Ask, case: Any, model: ModelColumns) -> Mapping[str, Any]:
    try:
        reply = function(case)
    except Exception as error:  # whatever the user's client raises, the case must not be lost
        return {model.failure_column: f"{type(error).__name__}: {error}"[:_MOST_CHARACTERS]}
    if reply is None:
        return {model.failure_column: "no reply"}
    if not (isinstance(reply, Mapping) and reply.keys() >= set(model.reply_columns)):
        raise InputError(
            f"the function for {model.name!r} must return a dict with the keys "
            f"{format_names(model.reply_columns, most=20)}, and has returned {repr(reply)[:80]}."
        )
    cells = {name: reply[name] for name in model.reply_columns}
    is_empty = all(pd.isna(cell) is True or not str(cell).strip() for cell in cells.values())
    return {model.failure_column: "an empty reply"} if is_empty else cells
