"""Decisions as a frame, and as CSV."""

from collections.abc import Iterable
from typing import Any, BinaryIO, NamedTuple

import pandas as pd
from torch import Tensor

from abstain.data.names import as_text
from abstain.decisions.costs import Prices
from abstain.decisions.rule import best_guess
from abstain.runtime.errors import warn
from abstain.runtime.messages import pluralize
from abstain.runtime.text import escaped

OUTPUT_COLUMNS = ("prediction", "abstain", "score", "best_guess")


class Scored(NamedTuple):
    """A model's scores [N, K], its acceptance in float64, and the class that it would answer."""

    scores: Tensor
    acceptance: Tensor
    answer: Tensor


def decision_columns(scored: Scored, abstain: Tensor, names: pd.Series) -> dict[str, Any]:
    answer, guess = (
        names.array[each.numpy()] for each in (scored.answer, best_guess(scored.scores))
    )
    prediction = pd.Series(answer).mask(abstain.numpy()).array
    columns = prediction, abstain.numpy(), scored.acceptance.numpy(), guess
    return dict(zip(OUTPUT_COLUMNS, columns, strict=True))


def detail_columns(
    scored: Scored, log_p: Tensor | None, amounts: Tensor | None, prices: Prices, names: pd.Series
) -> dict[str, Any]:
    """Return what helps a reviewer. Without probabilities, that is only the runner-up."""
    scores = scored.scores
    second = best_guess(scores.scatter(1, best_guess(scores)[:, None], -float("inf")))
    columns = {"runner_up": names.array[second.numpy()]}
    if log_p is None:
        return columns
    probabilities = log_p.double().softmax(1)
    expected = prices.expected(probabilities, amounts)
    answering = expected.gather(1, scored.answer[:, None])[:, 0]
    return columns | {
        "expected_cost": answering.numpy(),
        "review_gain": (answering - expected[:, -1]).numpy(),
        **{f"p_{name}": p for name, p in zip(prices.classes, probabilities.numpy().T, strict=True)},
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
        cells = frame.assign(abstain=frame["abstain"].map({True: "true", False: "false"}))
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
