"""Decisions as a frame, and as CSV."""

from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from abstain.decisions.predictions import Decisions
from abstain.runtime.errors import warn
from abstain.runtime.messages import pluralize
from abstain.runtime.text import escaped
from abstain.tables.marks import AUDIT
from abstain.tables.names import as_text, codes

OUTPUT_COLUMNS = ("prediction", "abstain", "score", "best_guess")


def decision_columns(decisions: Decisions, names: pd.Series) -> dict[str, Any]:
    """Return `OUTPUT_COLUMNS`, with the classes' `names` in the place of their numbers."""
    return {
        "prediction": names.array.take(decisions.prediction, allow_fill=True),
        "abstain": np.array(decisions.abstain),
        "score": decisions.score,
        "best_guess": names.array.take(decisions.best_guess),
    }


def given_answers(cells: pd.Series, classes: list[str]) -> Any:
    """Return another model's answers in the type of the classes, also those that are no class.

    An answer is missing if its cell is empty, or if that type cannot hold it.
    """
    text = as_text(cells)
    numbers = codes(text, classes)
    others = list(text[(numbers < 0) & (text != "")].unique())
    dtype = typed_classes(classes).dtype
    if dtype != "string":
        others = [name for name in others if typed_classes([*classes, name]).dtype == dtype]
    names = [*classes, *others]
    numbers = np.where(numbers < 0, pd.Index(names).get_indexer(pd.Index(text)), numbers)
    return typed_classes(names).array.take(numbers, allow_fill=True)


def detail_columns(decisions: Decisions, names: pd.Series, classes: list[str]) -> dict[str, Any]:
    """Return the columns that help a reviewer. Without probabilities, there are only a few."""
    details = decisions.details
    columns: dict[str, Any] = {"runner_up": names.array.take(details["runner_up"])}
    columns |= {key: details[key] for key in ("expected_cost", "review_gain") if key in details}
    if "probabilities" in details:
        by_class = zip(classes, details["probabilities"].T, strict=True)
        columns |= {f"p_{name}": probabilities for name, probabilities in by_class}
    if "reason" in details:
        columns["reason"] = pd.array(details["reason"], "string")
    return columns


def typed_classes(classes: list[str]) -> pd.Series:
    """Return class names as booleans or whole numbers if they all are such, and else as text."""
    if set(classes) == {"False", "True"}:
        return pd.Series([name == "True" for name in classes], dtype="boolean")
    whole = (n.removeprefix("-").isdecimal() and len(n) < 19 and str(int(n)) == n for n in classes)
    if all(whole):
        return pd.Series(list(map(int, classes)), dtype="Int64")
    return pd.Series(classes, dtype="string")


def write_decisions(frames: Iterable[pd.DataFrame], file: BinaryIO, escape: bool) -> None:
    """Write decisions as UTF-8 CSV, each frame as soon as it comes. Ids precede `prediction`."""
    write_cell = escaped if escape else str
    changed = 0
    for number, frame in enumerate(frames):
        decisions = frame.loc[:, "prediction":]
        flags = [name for name in ("abstain", AUDIT) if name in decisions]
        cells = frame.assign(**{name: np.where(frame[name], "true", "false") for name in flags})
        numbers = decisions.select_dtypes("float").columns
        for name in frame.columns.drop([*flags, *numbers]):
            # The writer would not quote a lone carriage return, which ends a row.
            text = as_text(frame[name]).str.replace("\r\n?", "\n", regex=True)
            cells[name] = text.map({value: write_cell(value) for value in text.unique()})
            changed += int((cells[name] != text).sum())
        header = [write_cell(name) for name in cells.columns] if number == 0 else False
        file.write(cells.to_csv(index=False, header=header, lineterminator="\n").encode())
        file.flush()
    if changed:
        warn(
            f"a spreadsheet would run {pluralize(changed, 'cell')} as a formula, so each has a ' "
            "in front. For the text as it is, add --escape false."
        )
