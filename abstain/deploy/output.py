"""Decisions as a frame, and as CSV."""

from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from abstain.runtime.errors import warn
from abstain.runtime.messages import pluralize
from abstain.runtime.text import escaped
from abstain.tables.names import as_text

OUTPUT_COLUMNS = ("prediction", "abstain", "score", "best_guess")
AUDIT = "audit"
# A model's outputs by name, with classes as numbers: `OUTPUT_COLUMNS`, and on request `answer`,
# `runner_up` and, where it has them, `probabilities`, `expected_cost` and `review_gain`.
Decided = dict[str, np.ndarray]


def decision_columns(decided: Decided, names: pd.Series) -> dict[str, Any]:
    prediction, guess = (
        names.array.take(decided[key], allow_fill=True) for key in ("prediction", "best_guess")
    )
    columns = prediction, decided["abstain"], decided["score"], guess
    return dict(zip(OUTPUT_COLUMNS, columns, strict=True))


def detail_columns(decided: Decided, names: pd.Series, classes: list[str]) -> dict[str, Any]:
    """Return what helps a reviewer. Without probabilities, that is only the runner-up."""
    chances = (
        zip(classes, decided["probabilities"].T, strict=True) if "probabilities" in decided else ()
    )
    return {
        "runner_up": names.array.take(decided["runner_up"]),
        **{key: decided[key] for key in ("expected_cost", "review_gain") if key in decided},
        **{f"p_{name}": p for name, p in chances},
    }


def typed_classes(classes: list[str]) -> pd.Series:
    if set(classes) == {"False", "True"}:
        return pd.Series([name == "True" for name in classes], dtype="boolean")
    whole = (n.removeprefix("-").isdecimal() and len(n) < 19 and str(int(n)) == n for n in classes)
    if all(whole):
        return pd.Series(list(map(int, classes)), dtype="Int64")
    return pd.Series(classes, dtype="string")


def write_decisions(frames: Iterable[pd.DataFrame], file: BinaryIO, escape: bool) -> None:
    """Write decisions as UTF-8 CSV, each frame as soon as it comes. Ids precede `prediction`."""
    guard, changed = escaped if escape else str, 0
    for number, frame in enumerate(frames):
        flags = {
            key: frame[key] for key in ("abstain", AUDIT) if key in frame.loc[:, "prediction":]
        }
        cells = frame.assign(**{k: np.where(x, "true", "false") for k, x in flags.items()})
        ours = frame.loc[:, "prediction":].select_dtypes(["bool", "float"])
        for name in frame.columns.drop(ours.columns):
            # The writer would not quote a lone carriage return, which ends a row.
            text = as_text(frame[name]).str.replace("\r\n?", "\n", regex=True)
            cells[name] = text.map({value: guard(value) for value in text.unique()})
            changed += int((cells[name] != text).sum())
        header = [guard(name) for name in cells.columns] if number == 0 else False
        lines = cells.to_csv(index=False, header=header, lineterminator="\n")
        file.write(lines.encode())
        file.flush()
    if changed:
        warn(
            f"a spreadsheet would run {pluralize(changed, 'cell')} as a formula, so each has a ' "
            "in front. For the text as it is, add --escape false."
        )
