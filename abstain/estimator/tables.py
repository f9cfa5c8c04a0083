"""Converting scikit-learn's X and y into the table that a run trains on."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_datetime64_any_dtype, is_object_dtype
from sklearn.utils import check_consistent_length, column_or_1d

from abstain.tables.delimited import Hints
from abstain.tables.kinds import kind_of
from abstain.tables.names import as_text, normalize_name
from abstain.tables.nested import is_nested
from abstain.tables.parser import ColumnParser, holds_numbers
from abstain.tables.scores import parse_split_column

GROUP_KEY = "data.group_column"
TIME_KEY = "data.time_column"
_NUMBERS = ("integer", "floating", "mixed-integer-float", "decimal")
_MOST_COPIES = 10


def with_plain_types(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the frame with columns of floats, dates or text, as a table file would have them."""

    def stored(values: pd.Series) -> pd.Series:
        if is_nested(values):
            return values
        if is_object_dtype(values) and infer_dtype(values) in _NUMBERS:
            return values.astype("Float64")
        if holds_numbers(values):
            return values.astype("float64")
        return values if is_datetime64_any_dtype(values) else as_text(values)

    return pd.DataFrame({name: stored(values) for name, values in frame.items()}, frame.index)


def declared_categories(frame: pd.DataFrame) -> dict[str, str]:
    """Return `data.types` entries for categorical columns that would be read as another type.

    Their values could otherwise be taken for numbers or dates.
    """
    return {
        str(name): "category"
        for name, values in frame.items()
        if isinstance(values.dtype, pd.CategoricalDtype) and kind_of(values) != "category"
    }


def label_names(classes: np.ndarray, settings: dict[str, Any]) -> list[str]:
    """Return the run's name for each class.

    This is the class as text. Class numbers are used instead if those texts are empty or not
    distinct, or if the run is positive-unlabelled (PU).
    """
    names = list(as_text(pd.Series(classes)))
    by_number = any(key.partition(".")[0] == "pu" for key in settings)
    distinct = all(names) and len(set(names)) == len(names)
    return names if distinct and not by_number else list(map(str, range(len(classes))))


def target_name(y: Any, frame: pd.DataFrame) -> str:
    """Return a name for the label column: y's name, if it has one that no column of X uses."""
    taken = {normalize_name(name) for name in frame.columns}
    preferred = str(getattr(y, "name", None) or "").strip() or "label"
    return (
        preferred
        if normalize_name(preferred) not in taken
        else "y" + "_" * max(map(len, frame.columns))
    )


def with_groups(
    frame: pd.DataFrame, groups: Any, settings: dict[str, Any]
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the frame with a column of `groups`, and the settings that split by that column."""
    if split_columns(settings):
        raise ValueError("give only one of groups, data.group_column and data.time_column.")
    groups = column_or_1d(np.asarray(groups, dtype=object))
    check_consistent_length(frame, groups)
    taken = {normalize_name(name) for name in frame.columns}
    name = "group"
    while name in taken:
        name += "_"
    return frame.assign(**{name: as_text(pd.Series(groups))}), settings | {GROUP_KEY: name}


def split_columns(settings: dict[str, Any]) -> list[str]:
    """Return the columns of groups and of times that the settings name."""
    return [settings[key] for key in (GROUP_KEY, TIME_KEY) if settings.get(key)]


def split_values(frame: pd.DataFrame, settings: dict[str, Any], key: str) -> np.ndarray | None:
    """Return the groups or the times, if the setting `key` names a column of them."""
    if not settings.get(key):
        return None
    parser = ColumnParser("X", Hints(date_order=settings.get("data.date_order"), prefix="--data."))
    return parse_split_column(settings[key], key == TIME_KEY, frame, parser).to_numpy()


def resampled(weights: Any, rows: int, seed: int) -> np.ndarray:
    """Return row numbers, with each row repeated roughly in proportion to its weight.

    The result has at most about ten times as many rows as the input.
    """
    if weights is None:
        return np.arange(rows)
    weights = np.asarray(weights, dtype=np.float64)
    if weights.shape != (rows,) or not np.isfinite(weights).all() or (weights < 0).any():
        raise ValueError(f"sample_weight must be {rows} finite numbers that are not negative.")
    if not weights.any():
        raise ValueError("sample_weight must hold at least one non-zero weight.")
    scaled = weights * min(1 / weights[weights > 0].min(), _MOST_COPIES / weights.mean())
    ends = np.floor(scaled.round(9).cumsum() + np.random.default_rng(seed).random())
    return np.repeat(np.arange(rows), np.diff(ends, prepend=0).astype(int))
