"""Parsing the cells of another model's scores, with their gaps, infinities and failed requests."""

from collections.abc import Collection, Mapping

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from abstain.runtime.errors import InputError, warn
from abstain.tables.columns import kinds_of
from abstain.tables.delimited import Hints
from abstain.tables.names import format_names, is_gap, select
from abstain.tables.parser import LARGEST, ColumnParser
from abstain.tables.schema import Schema
from abstain.tables.score_format import NO_SCORE, ScoreFormat, has_few_strays
from abstain.tables.stacked import StackedText

# Infinity, or a number of 1e30 or more, such as the least float32, with which models mask a class.
_INFINITE = r"[-−+]?(?:inf|infinity|∞|[0-9.,]+e\+?(?:[3-9][0-9]|[1-9][0-9]{2}))"
_PLAIN_NUMBER = r"-?[0-9.,]+(?:e-[0-9]+)?"
_WORDS = r"[a-z<\[{#]"  # the start of a message, such as "timeout" or "#VALUE!"
_FAILED = -1  # what scripts often write in the place of a probability or a confidence


class ScoreParser(ColumnParser):
    """Parses new data for a model whose columns are another model's scores."""

    def __init__(self, source: str, hints: Hints, trained: Schema) -> None:
        super().__init__(source, hints, trained)
        assert trained.scores
        self._format = ScoreFormat(**trained.scores)
        self._score_kinds = kinds_of(trained.columns or [])
        self._has_warned = False

    def as_trained(
        self, frame: pd.DataFrame, semicolons: bool, skip: Collection[str] = ()
    ) -> pd.DataFrame:
        cells = select(frame, list(self._score_kinds), self.source)
        typed = parse_scores(self, cells, self._score_kinds, semicolons)
        typed = complete_scores(typed, self._format, self.source)
        unscored = typed.index[typed.iloc[:, -1] == NO_SCORE]
        if len(unscored) and not self._format.knows_no_score:
            raise InputError(
                f"row {unscored[0]} of {self.source} has no usable score, and this ONNX file is "
                "too old to send it to review. Export it again."
            )
        if len(unscored) and not self._has_warned:
            warn_of_unscored(unscored, self.source)
            self._has_warned = True
        return typed


def parser_for(source: str, hints: Hints, trained: Schema) -> ColumnParser:
    """Return the parser of new data for a model with this schema."""
    parser_class = ScoreParser if trained.scores else ColumnParser
    return parser_class(source, hints, trained)


def warn_of_unscored(rows: pd.Index, source: str) -> None:
    warn(
        f"row {rows[0]} of {source} has no usable score: it is missing, or out of range. All such "
        "rows go to review."
    )


def parse_scores(
    parser: ColumnParser, cells: pd.DataFrame, kinds: Mapping[str, str], semicolons: bool
) -> pd.DataFrame:
    """Parse the columns in `kinds`, allowing infinities. A row with a message gets no numbers."""
    names = [name for name, kind in kinds.items() if kind == "number"]
    parsable = {name: cells[name] for name in kinds}
    texts = {name: parsable[name] for name in names if not is_numeric_dtype(parsable[name])}
    meanings = StackedText(texts, cells.index).apply(_meanings, texts)
    infinities = np.zeros((len(cells), len(names)))
    has_message = np.zeros(len(cells), bool)
    for number, name in enumerate(names):
        if name in texts:
            meaning = meanings[name]
        else:
            floats = parsable[name].astype("float64").to_numpy()
            meaning = np.where(abs(floats) >= LARGEST, np.copysign(np.inf, floats), 0)
        is_special = meaning != 0
        if is_special.any():
            has_message |= np.isnan(meaning)
            infinities[:, number] = meaning
            parsable[name] = parsable[name].mask(is_special)
    typed = parser.typed(pd.DataFrame(parsable), kinds, semicolons)
    values = np.where(infinities == 0, typed[names].to_numpy(), infinities)
    values[has_message] = np.nan
    return _with_numbers(typed, names, values)


def _meanings(cells: pd.Series) -> pd.Series:
    """Return ±∞ for a cell that spells an infinity, NaN for a message, and 0 for any other."""
    meanings = np.zeros(len(cells))
    is_unusual = ~cells.str.fullmatch(_PLAIN_NUMBER).to_numpy(bool)
    text = cells[is_unusual].str.lower()
    is_message = text.str.match(_WORDS) & ~is_gap(text) & ~text.isin(["true", "false"])
    infinities = np.where(text.str.match("[-−]").to_numpy(bool), -np.inf, np.inf)
    others = np.where(is_message.to_numpy(bool), np.nan, 0)
    meanings[is_unusual] = np.where(
        text.str.fullmatch(_INFINITE).to_numpy(bool), infinities, others
    )
    return pd.Series(meanings)


def number_columns(typed: pd.DataFrame, score_format: ScoreFormat) -> list[str]:
    """Return the names of the columns that hold numbers, which are all but that of an answer."""
    return list(typed.columns[1:] if score_format.kind == "answer" else typed.columns)


def complete_scores(typed: pd.DataFrame, score_format: ScoreFormat, source: str) -> pd.DataFrame:
    """Return finite scores within their range, and `NO_SCORE` in the rows that have none to use.

    Many rows out of range are refused, since the others may then be on another scale too.
    """
    names = number_columns(typed, score_format)
    values = typed[names].to_numpy(copy=True)
    if score_format.kind == "answer":
        values[(typed.iloc[:, 0] == "").to_numpy(bool)] = np.nan
    if score_format.limits[0] == 0:
        values[(values == _FAILED).any(1)] = np.nan
    out_of_range = score_format.out_of_range(values)
    if not has_few_strays(out_of_range):
        row, column = np.argwhere(out_of_range)[0]
        raise InputError(
            f"in row {typed.index[row]} of {source}, {names[column]!r} is "
            f"{values[row, column]:g}. It must be {_expected(score_format)}."
        )
    values[out_of_range.any(1)] = np.nan
    values = score_format.clipped(values)

    if len(names) > 1 and score_format.kind == "probabilities":
        values[np.nansum(values, axis=1) == 0] = np.nan
        _require_sum_of_one(values, typed, source)
        values = np.where(np.isnan(values), _unlisted_probability(values), values)
    elif len(names) > 1:
        values = np.where(np.isnan(values), _unlisted_logit(values, score_format), values)
    values = _finite(values, score_format.infinite_margin)
    values[np.isnan(values).any(1)] = NO_SCORE
    return _with_numbers(typed, names, values)


def _with_numbers(typed: pd.DataFrame, names: list[str], values: np.ndarray) -> pd.DataFrame:
    numbers = pd.DataFrame(values, typed.index, names)
    return pd.concat([typed.drop(columns=names), numbers], axis=1)


def _expected(score_format: ScoreFormat) -> str:
    if score_format.logarithms:
        return "a log-probability, 0 or less. For other logits, train with --data.logits true"
    if score_format.kind == "answer":
        return f"a confidence from 0 to {score_format.top:g}"
    return "a probability from 0 to 1. For logits, train with --data.logits true"


def _sum_tolerance(probabilities: np.ndarray) -> float:
    return min(0.05, 0.005 * probabilities.shape[1]) + 1e-6


def _require_sum_of_one(probabilities: np.ndarray, typed: pd.DataFrame, source: str) -> None:
    """Refuse a row whose sum is above 1, or is below 1 though the row lists every class."""
    sums = np.nansum(probabilities, axis=1)
    tolerance = _sum_tolerance(probabilities)
    lists_all = ~np.isnan(probabilities).any(1)
    wrong = np.flatnonzero((sums > 1 + tolerance) | (lists_all & (sums < 1 - tolerance)))
    if len(wrong):
        raise InputError(
            f"in row {typed.index[wrong[0]]} of {source}, {format_names(list(typed.columns))} sum "
            f"to {sums[wrong[0]]:.4g}, not to 1. Give a column for each class, and no other."
        )


def _unlisted_probability(probabilities: np.ndarray) -> np.ndarray:
    """Return [N, 1]: an equal share of what is left, for each class whose cell is empty.

    It is NaN where that is more than a listed class has, since those are then not the top few.
    """
    left = (1 - np.nansum(probabilities, axis=1)).clip(min=0)
    share = left / np.isnan(probabilities).sum(1).clip(min=1)
    least_listed = np.fmin.reduce(probabilities, axis=1)
    are_top = share <= least_listed + _sum_tolerance(probabilities)
    return np.where(are_top, np.minimum(share, least_listed), np.nan)[:, None]


def _unlisted_logit(logits: np.ndarray, score_format: ScoreFormat) -> np.ndarray:
    """Return [N, 1]: the logit of each class whose cell is empty, or NaN if the row cannot tell."""
    if score_format.logarithms:
        with np.errstate(divide="ignore"):
            return np.log(_unlisted_probability(np.exp(logits)))
    # All that is known is that they are below the listed ones. One logit alone says nothing.
    unlisted = np.isnan(logits).sum(1)
    below_listed = np.fmin.reduce(logits, axis=1) - np.log1p(unlisted)
    return np.where(logits.shape[1] - unlisted > 1, below_listed, np.nan)[:, None]


def _finite(values: np.ndarray, margin: float) -> np.ndarray:
    """Put each infinity at this margin from its row's largest finite value, or else from 0.

    A row in which every class has −∞ becomes NaN.
    """
    largest = np.fmax.reduce(np.where(np.isfinite(values), values, np.nan), axis=1, keepdims=True)
    has_many_columns = values.shape[1] > 1
    is_impossible = np.isneginf(values).all(1, keepdims=True) & has_many_columns
    # In a row of infinities alone, the margin lies between +∞ and −∞.
    distance = np.where(np.isnan(largest) & has_many_columns, margin / 2, margin)
    moved = np.nan_to_num(largest) + np.sign(values) * distance
    return np.where(is_impossible, np.nan, np.where(np.isinf(values), moved, values))
