"""Parsing the cells that hold models' answers, signals, prices and grades."""

import hashlib
from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from abstain.config.answers import ModelColumns
from abstain.decisions.answers.replies import UNKNOWN_ANSWER, Replies
from abstain.runtime.errors import InputError
from abstain.tables.marks import parse_flags
from abstain.tables.names import as_text, format_names, loose_name, positions
from abstain.tables.parser import ColumnParser
from abstain.tables.score_cells import parse_scores
from abstain.tables.score_format import ROUNDING

_MOST_CLASSES_MARKED = 10  # up to so many classes, the class answered is a signal too


def signal_names(model: ModelColumns) -> list[str]:
    """Return the names of a model's signals: its columns, then those from its probabilities."""
    classes = list(model.classes)
    derived = ["top probability"] if classes else []
    if len(classes) > 2:
        derived.append("margin")
    if len(classes) <= _MOST_CLASSES_MARKED:
        derived += [f"answers {name}" for name in classes[1:]]
    return [*model.signals, *(f"{model.name}: {name}" for name in derived)]


class ReplyCells:
    """Some rows of a table, from which each model's replies are read.

    Args:
        semicolons: whether the table is a file with that delimiter.
    """

    def __init__(self, cells: pd.DataFrame, parser: ColumnParser, semicolons: bool) -> None:
        self.cells = cells
        self.parser = parser
        self.semicolons = semicolons
        self._names = cells.columns.tolist()

    def has(self, name: str) -> bool:
        return positions([name], self._names)[0] >= 0

    def replies(self, model: ModelColumns) -> Replies:
        """Read a model's replies. It has not been asked where all its cells are empty or absent."""
        self._require_all_or_none(model)
        numbers, asked = self._numbers(model.number_columns)
        signals = numbers[:, : len(model.signals)]
        text = self._text(model.answer)
        asked |= text != ""
        answered = text != "" if model.answer else ~np.isnan(numbers).all(1)
        if model.classes:
            probabilities = self._probabilities(model, numbers)
            answered = ~np.isnan(probabilities).any(1)
            classes = np.array(list(model.classes), object)
            text = np.where(answered, classes[probabilities.argmax(1)], "")
            signals = np.concatenate([signals, _class_signals(probabilities)], axis=1)

        failed = self._text(model.failure_column) != ""
        answered &= ~failed
        asked |= failed | (self._text(model.correct) != "")
        if isinstance(model.price, dict):
            prices, has_price = self._numbers([model.price["column"]])
            asked |= has_price
            is_price = np.isfinite(prices[:, 0]) & (prices[:, 0] >= 0)
            price = np.where(is_price, prices[:, 0], np.where(answered, np.nan, 0))
        else:
            price = np.full(len(text), model.price)
        text = np.where(answered, text, "")
        return Replies(asked, answered, text, answer_keys(text), signals, price)

    def grades(
        self, models: Sequence[ModelColumns], replies: Sequence[Replies], target: str | None
    ) -> np.ndarray:
        """Return [N, M]: 1 for a right answer, 0 for a wrong one, and NaN where nothing says.

        In a row that has any label, a model that has given no answer counts as wrong.
        """
        if target:
            truth = answer_keys(self._text(target))
            matches = np.stack([reply.key == truth for reply in replies], axis=1)
            return np.where((truth == UNKNOWN_ANSWER)[:, None], np.nan, matches)
        grades = np.stack([self._flags(model.correct) for model in models], axis=1)
        answered = np.stack([reply.answered for reply in replies], axis=1)
        has_label = ~np.isnan(grades).all(1, keepdims=True)
        return np.where(has_label & ~answered, 0, grades)

    def require_prices(self, model: ModelColumns, replies: Replies, used: np.ndarray) -> None:
        """Refuse a call without a price, among those of the mask `used`."""
        unpriced = np.flatnonzero(used & np.isnan(replies.price))
        if len(unpriced):
            raise InputError(
                f"in {self.place(unpriced[0])}, {model.name!r} has answered, but its price in "
                f"{model.price_column!r} is missing. Give it a number, 0 or more."
            )

    def place(self, row: int) -> str:
        return f"row {self.cells.index[row]} of {self.parser.source}"

    def _column(self, name: str | None) -> pd.Series | None:
        place = positions([name], self._names)[0] if name else -1
        return None if place < 0 else self.cells[self._names[place]]

    def _require_all_or_none(self, model: ModelColumns) -> None:
        """Refuse a table that has only some of a model's columns, as after a misspelling."""
        lacking = [name for name in model.reply_columns if not self.has(name)]
        if lacking and len(lacking) < len(model.reply_columns):
            raise InputError(
                f"{self.parser.source} lacks {format_names(lacking)}. Add or rename that; it has "
                f"{format_names(self._names, most=12)}."
            )

    def _text(self, name: str | None) -> np.ndarray:
        column = self._column(name)
        if column is None:
            return np.full(len(self.cells), "", object)
        if not isinstance(column.dtype, pd.StringDtype):
            column = as_text(column)
        return np.array([x.strip() if isinstance(x, str) else "" for x in column.tolist()], object)

    def _numbers(self, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return the columns as numbers, and a mask of the rows in which any cell is filled.

        A message in the place of a number, such as "timeout", is a gap.
        """
        numbers = np.full((len(self.cells), len(names)), np.nan)
        filled = np.zeros(len(self.cells), bool)
        for number, name in enumerate(names):
            column = self._column(name)
            if column is None:
                continue
            if is_numeric_dtype(column.dtype):
                numbers[:, number] = column.to_numpy(np.float64, na_value=np.nan)
            else:
                cells = column.to_frame(name)
                typed = parse_scores(self.parser, cells, {name: "number"}, self.semicolons)
                numbers[:, number] = typed[name].to_numpy()
                filled |= self._text(name) != ""
        return numbers, filled | ~np.isnan(numbers).all(1)

    def _flags(self, name: str | None) -> np.ndarray:
        text = self._text(name)
        flags = parse_flags(pd.Series(text, dtype="string"))
        unreadable = np.flatnonzero(flags.isna())
        if len(unreadable):
            raise InputError(
                f"in {self.place(unreadable[0])}, {name!r} is {text[unreadable[0]][:60]!r}. It "
                "must be yes or no, true or false, or 1 or 0; or empty if it is not known."
            )
        return np.where(text == "", np.nan, flags.to_numpy(bool))

    def _probabilities(self, model: ModelColumns, numbers: np.ndarray) -> np.ndarray:
        """Return [N, K] from a model's `number_columns`, with NaN in a row that has none."""
        names = list(filter(None, model.classes.values()))
        listed = numbers[:, [model.number_columns.index(name) for name in names]]
        total = np.nansum(listed, axis=1)
        wrong = np.flatnonzero((listed < -ROUNDING).any(1) | (total > 1 + 5 * ROUNDING))
        if len(wrong):
            raise InputError(
                f"in {self.place(wrong[0])}, {format_names(names)} must be probabilities that sum "
                "to at most 1. For other numbers, list the columns as `signals`."
            )
        columns = iter(np.nan_to_num(listed).T)
        by_class = [next(columns) if name else 1 - total for name in model.classes.values()]
        return np.where(np.isnan(listed).all(1, keepdims=True), np.nan, np.stack(by_class, axis=1))


def answer_keys(text: np.ndarray) -> np.ndarray:
    """Return a number for each answer. Case, spacing and a final full stop make no difference."""
    keys = {answer: _key(answer) for answer in set(text)}
    return np.array([keys[answer] for answer in text], np.int64)


def _key(answer: str) -> int:
    if not answer:
        return UNKNOWN_ANSWER
    digest = hashlib.blake2b(loose_name(answer).encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def _class_signals(probabilities: np.ndarray) -> np.ndarray:
    """Return the signals that `signal_names` lists after a model's own columns."""
    classes = probabilities.shape[1]
    ascending = np.sort(probabilities, axis=1)
    signals = [ascending[:, -1].round(12)]  # so that 1 − 0.1 is tied with 0.9
    if classes > 2:
        signals.append(ascending[:, -1] - ascending[:, -2])
    if classes <= _MOST_CLASSES_MARKED:
        signals += [probabilities.argmax(1) == number for number in range(1, classes)]
    return np.where(np.isnan(ascending[:, -1:]), np.nan, np.stack(signals, axis=1))
