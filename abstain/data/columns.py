"""Turning the columns of a table into features, with what was learnt from the training rows."""

from typing import Any

import numpy as np
import pandas as pd


def fit_columns(train: pd.DataFrame) -> list[dict[str, Any]]:
    """A number gets the median to fill its gaps; any other column gets its categories."""
    columns: list[dict[str, Any]] = []
    for name, values in train.items():
        seen = values.dropna()
        if pd.api.types.is_numeric_dtype(values):
            columns.append({"name": name, "fill": float(seen.median()) if len(seen) else 0.0})
        else:
            columns.append({"name": name, "categories": sorted(seen.astype(str).unique())})
    return columns


def encode(table: pd.DataFrame, columns: list[dict[str, Any]]) -> np.ndarray:
    """Features [N, F] in float32. Categories are one-hot: all zeros where missing or unseen."""
    features = []
    for column in columns:
        values = table[column["name"]]
        if "fill" in column:
            features.append(values.astype(float).fillna(column["fill"]).to_numpy())
        else:
            codes = pd.Index(column["categories"]).get_indexer(pd.Index(values.astype(str)))
            features.append(codes[:, None] == np.arange(len(column["categories"])))
    return np.column_stack(features).astype(np.float32)
