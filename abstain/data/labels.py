"""From a table's target column to its classes."""

import pandas as pd

from abstain.data.own import MOST_CLASSES
from abstain.data.reading.names import listed, near_twins
from abstain.errors import InputError, warn


def class_names(labels: pd.Series) -> list[str]:
    """As they are written, in the order of their values if all are numbers."""
    names, target = sorted(labels.unique()), labels.name
    if len(names) > MOST_CLASSES or len(names) > max(20, len(labels) / 2):
        raise InputError(
            f"{target!r} has {len(names):,} different values in {len(labels):,} rows, so it does "
            f"not name classes; the limit is {MOST_CLASSES:,}, and half the rows. Choose another "
            "--data.target, or put its values into bands."
        )
    if alike := near_twins(names):
        warn(f"{listed(alike)} count as different classes. If they are one, spell them alike.")
    values = pd.to_numeric(pd.Series(names, dtype=object), errors="coerce")
    if values.isna().any():
        return names
    if len(names) > 20 and (values % 1 != 0).any():
        raise InputError(
            f"{target!r} holds measurements such as {names[(values % 1 != 0).argmax()]}, not "
            "classes. Choose another --data.target, or put its values into bands."
        )
    return [names[number] for number in values.argsort(kind="stable")]
