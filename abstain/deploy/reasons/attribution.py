"""How far each column or word of a row moves a model between two classes."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from abstain.deploy.reasons.background import background_rows
from abstain.deploy.reasons.shapley import shapley_samples
from abstain.deploy.reasons.words import Words
from abstain.tables.columns import Column, encode_values, spans, token_spans, width
from abstain.tables.text import token_width

_BACKGROUND_ROWS = 16  # each gets one pair of orders
_PAIRS_FOR_TEXT = 4  # where there is only text, all background rows are alike
_MOST_WORDS = 24  # of one text that get a Shapley value of their own
IMPORTANCE_DRAWS = 256
_FEATURES_AT_ONCE = 2**20
_NGRAMS_AT_ONCE = 2**16  # an ONNX graph gathers a vector for each n-gram of a batch


class Push(NamedTuple):
    """The Shapley value of a column, or of one `word` in it."""

    column: str
    word: str | None
    size: float


class Attribution:
    """Shapley values of a model's log-odds between two classes.

    A column that is absent from a coalition takes its value from a background row. A word that is
    absent is removed from its text.

    Args:
        class_scores: maps encoded rows to [N, classes], whose differences are the log-odds.
        reference: the histogram of each column, if the model has them.
    """

    def __init__(
        self,
        class_scores: Callable[[np.ndarray], np.ndarray],
        columns: Sequence[Column],
        reference: Mapping[str, Any] | None,
    ) -> None:
        self._class_scores = class_scores
        self._columns = columns
        self._reference = reference
        self._text_columns = [n for n, column in enumerate(columns) if column["kind"] == "text"]
        self._other_columns = [n for n, column in enumerate(columns) if column["kind"] != "text"]
        self._column_of_feature = _column_of_each_feature(columns)
        self._batch_size = max(1, _FEATURES_AT_ONCE // len(self._column_of_feature))
        if self._text_columns:
            ngrams = sum(map(token_width, columns))
            self._batch_size = min(self._batch_size, max(1, _NGRAMS_AT_ONCE // ngrams))

    def pushes(
        self, row: np.ndarray, cells: Mapping[str, str], towards: int, against: int
    ) -> list[Push]:
        """Return the Shapley values of one encoded row. A positive one favours the class `towards`.

        The model never scores two cases together, so not even its rounding depends on other rows.

        Args:
            cells: the row's text in each column.
        """

        def log_odds(rows: np.ndarray) -> np.ndarray:
            scores = self._class_scores(rows)
            return scores[:, towards] - scores[:, against]

        players: list[tuple[str, str | None]] = [
            (self._columns[number]["name"], None) for number in self._other_columns
        ]
        texts = []
        for number in self._text_columns:
            name = self._columns[number]["name"]
            words = self._strongest_words(Words.of(cells[name]), row, number, log_odds)
            texts.append((number, words, slice(len(players), len(players) + len(words.names))))
            players += [(name, word) for word in words.names]

        def game(present: np.ndarray, pair: np.ndarray) -> np.ndarray:
            has_column = np.zeros((len(present), len(self._columns)), bool)
            has_column[:, self._other_columns] = present[:, : len(self._other_columns)]
            rows = self._mixed(has_column, row, self._background[pair])
            for number, words, span in texts:
                self._write_texts(rows, number, words, present[:, span])
            return log_odds(rows)

        samples = shapley_samples(game, len(players), len(self._background), self._batch_size)
        sizes = samples.mean(0).tolist()
        return [Push(*player, size) for player, size in zip(players, sizes, strict=True)]

    def importance(self, inputs: np.ndarray) -> dict[str, float]:
        """Return each column's share of the absolute Shapley values, from the largest share down.

        Each of a fixed number of draws compares one of these encoded rows with one background row,
        by the log-odds of its two likeliest classes. A text counts as a whole.
        """
        order = np.random.default_rng(0).permutation(len(inputs))
        drawn = inputs[np.resize(order, IMPORTANCE_DRAWS)]
        background = background_rows(self._columns, self._reference, len(drawn))
        ranked = (-self._scores_in_batches(self._class_scores, drawn)).argsort(1)

        def game(present: np.ndarray, pair: np.ndarray) -> np.ndarray:
            scores = self._class_scores(self._mixed(present, drawn[pair], background[pair]))
            top_two = np.take_along_axis(scores, ranked[pair, :2], 1)
            return top_two[:, 0] - top_two[:, 1]

        samples = shapley_samples(game, len(self._columns), len(drawn), self._batch_size)
        sizes = np.nan_to_num(abs(samples)).mean(0)
        shares = sizes / (sizes.sum() or 1)
        largest_first = (-shares).argsort(kind="stable")
        return {self._columns[number]["name"]: float(shares[number]) for number in largest_first}

    @cached_property
    def _background(self) -> np.ndarray:
        count = _BACKGROUND_ROWS if self._other_columns else _PAIRS_FOR_TEXT
        return background_rows(self._columns, self._reference, count)

    def _mixed(self, has_column: np.ndarray, own: np.ndarray, background: np.ndarray) -> np.ndarray:
        """Return rows with their `own` values in the columns of the mask, and else the others."""
        return np.ascontiguousarray(
            np.where(has_column[:, self._column_of_feature], own, background)
        )

    def _write_texts(self, rows: np.ndarray, number: int, words: Words, kept: np.ndarray) -> None:
        """Give each row the text, in the column `number`, that has only the words it has `kept`."""
        distinct, inverse = np.unique(kept, axis=0, return_inverse=True)
        texts = np.array([words.keeping(mask) for mask in distinct], object)
        features = encode_values([texts], [self._columns[number]])
        rows[:, self._column_of_feature == number] = features[inverse.ravel()]

    def _strongest_words(
        self,
        words: Words,
        row: np.ndarray,
        number: int,
        log_odds: Callable[[np.ndarray], np.ndarray],
    ) -> Words:
        """In a long text, name only the words that stand out most when each is the whole text."""
        if len(words.names) <= _MOST_WORDS:
            return words

        def log_odds_with(kept: np.ndarray) -> np.ndarray:
            rows = np.tile(row, (len(kept), 1))
            self._write_texts(rows, number, words, kept)
            return log_odds(rows)

        alone = self._scores_in_batches(log_odds_with, np.eye(len(words.names), dtype=bool))
        strength = abs(alone - np.median(alone))
        return words.naming_only((-strength).argsort(kind="stable")[:_MOST_WORDS])

    def _scores_in_batches(
        self, score: Callable[[np.ndarray], np.ndarray], rows: np.ndarray
    ) -> np.ndarray:
        starts = range(0, len(rows), self._batch_size)
        return np.concatenate([score(rows[start : start + self._batch_size]) for start in starts])


def _column_of_each_feature(columns: Sequence[Column]) -> np.ndarray:
    """Return, for each position in an encoded row, the number of the column that it comes from."""
    numbers = {column["name"]: number for number, column in enumerate(columns)}
    column_of_feature = np.zeros(sum(width(x) + token_width(x) for x in columns), np.int64)
    for column, span in (*spans(columns), *token_spans(columns)):
        column_of_feature[span] = numbers[column["name"]]
    return column_of_feature
