"""Rows that belong together: copies of one record, and groups that share their label."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from abstain.tables.checksums import is_repeat

_FEWEST_DISTINCT = 20


def find_copies(
    rows: pd.DataFrame, labels: np.ndarray, texts: Collection[str] = ()
) -> np.ndarray | None:
    """Return a number for each row that its copies share, or None if chance explains equal rows.

    Equal rows are copies where there are ten times as many pairs of them as independent columns
    would give, and they nearly always agree in their label. Free `texts` are never equal by chance.
    """
    if not rows.size:
        return None
    groups = pd.factorize(pd.util.hash_pandas_object(rows, index=False))[0]
    sizes = np.bincount(groups)
    # A row that is far commoner than the others is a default, such as all zeros.
    common = (sizes > 20 * np.median(sizes)) & (sizes > 0.02 * len(rows))
    counted, sizes = ~common[groups], sizes[~common]
    if len(sizes) < _FEWEST_DISTINCT or sizes.sum() - len(sizes) < max(3, 0.01 * len(rows)):
        return None
    distinct = rows[counted & ~is_repeat(groups)]
    shares = (values.value_counts(normalize=True, dropna=False) for _, values in distinct.items())
    shares = (
        each[each.index == ""] if name in texts else each
        for name, each in zip(rows, shares, strict=True)
    )
    expected = _pairs(sizes.sum()) * np.prod([(each**2).sum() for each in shares])
    if _pairs(sizes) < 10 * expected or disagreement(groups[counted], labels[counted]) > 0.25:
        return None
    return pd.factorize(np.where(counted, groups, -1 - np.arange(len(rows))))[0]


def disagreement(groups: np.ndarray, labels: np.ndarray) -> float:
    """Return how often two rows of a group differ in label, relative to any two rows."""
    both = pd.DataFrame({"group": groups, "label": labels})
    within = _pairs(both["group"].value_counts())
    differing = 1 - _pairs(both.value_counts()) / within if within else 1
    by_chance = 1 - _pairs(both["label"].value_counts()) / _pairs(len(both))
    return float(differing / by_chance) if by_chance else 0.0


def joined(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Return the finest groups of rows that part no group of either numbering."""
    from scipy.sparse import coo_array, csgraph

    size = one.max() + other.max() + 2
    links = coo_array((np.ones(len(one)), (one, one.max() + 1 + other)), (size, size))
    return pd.factorize(csgraph.connected_components(links, directed=False)[1][one])[0]


def _pairs(sizes: np.ndarray | pd.Series | int) -> float:
    counts = np.asarray(sizes, dtype=np.float64)
    return float((counts * (counts - 1) / 2).sum())
