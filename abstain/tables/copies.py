"""Finding rows that belong together: copies of one record, and groups that share a label."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from abstain.tables.checksums import is_repeat

_FEWEST_DISTINCT = 20


def find_copies(
    rows: pd.DataFrame, labels: np.ndarray, texts: Collection[str] = ()
) -> np.ndarray | None:
    """Return a group id for each row, shared by its copies, or None if there are no copies.

    Equal rows can occur by chance. They count as copies only if there are ten times as many equal
    pairs as independent columns would give, and the pairs nearly always have the same label. The
    free-text columns named in `texts` are assumed to be equal by chance only when empty.
    """
    if not rows.size:
        return None
    groups = pd.factorize(pd.util.hash_pandas_object(rows, index=False))[0]
    counted = _may_be_copies(groups)
    if not counted.any():
        return None
    sizes = np.bincount(groups[counted])
    distinct = rows[counted & ~is_repeat(groups)]
    shares = (values.value_counts(normalize=True, dropna=False) for _, values in distinct.items())
    shares = (
        share[share.index == ""] if name in texts else share
        for name, share in zip(rows, shares, strict=True)
    )
    expected_pairs = _pairs(sizes.sum()) * np.prod([(share**2).sum() for share in shares])
    if _pairs(sizes) < 10 * expected_pairs or disagreement(groups[counted], labels[counted]) > 0.25:
        return None
    return _numbered(groups, counted)


def find_score_copies(scores: np.ndarray, labels: np.ndarray) -> np.ndarray | None:
    """Do as `find_copies` does, for rows of another model's scores. A label of -1 is unknown.

    Rounded scores are often equal by chance, but their labels then differ as often as those of
    neighbouring scores do. The labels of copies agree.
    """
    groups = pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(scores), index=False))[0]
    counted = _may_be_copies(groups)
    if not counted.any():
        return None
    in_order = np.lexsort((groups, scores.max(1), scores.argmax(1)))
    known = in_order[(counted & (labels >= 0))[in_order]]
    by_group = pd.Series(labels[known]).groupby(groups[known], sort=False)
    repeated = by_group.size() > 1
    mixed = (by_group.nunique() > 1).sum()
    first_labels = by_group.first()
    unlike_neighbour = (repeated & (first_labels != first_labels.shift().bfill())).sum()
    return _numbered(groups, counted) if unlike_neighbour >= 5 * max(1, mixed) else None


def disagreement(groups: np.ndarray, labels: np.ndarray) -> float:
    """Return how often two rows of one group differ in label, relative to two random rows."""
    table = pd.DataFrame({"group": groups, "label": labels})
    pairs_within = _pairs(table["group"].value_counts())
    differing = 1 - _pairs(table.value_counts()) / pairs_within if pairs_within else 1
    by_chance = 1 - _pairs(table["label"].value_counts()) / _pairs(len(table))
    return float(differing / by_chance) if by_chance else 0.0


def joined(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Merge two groupings of the rows: rows that share a group in either one get the same id."""
    from scipy.sparse import coo_array, csgraph

    size = one.max() + other.max() + 2
    links = coo_array((np.ones(len(one)), (one, one.max() + 1 + other)), (size, size))
    return pd.factorize(csgraph.connected_components(links, directed=False)[1][one])[0]


def _may_be_copies(groups: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that count as copies if any do. None does if few are equal."""
    sizes = np.bincount(groups)
    # A row that is far commoner than the others is a default, such as all zeros.
    is_default = (sizes > 20 * np.median(sizes)) & (sizes > 0.02 * len(groups))
    sizes = sizes[~is_default]
    repeats = sizes.sum() - len(sizes)
    is_enough = len(sizes) >= _FEWEST_DISTINCT and repeats >= max(3, 0.01 * len(groups))
    return ~is_default[groups] & is_enough


def _numbered(groups: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Number the groups from 0. A row that is not `counted` is a group by itself."""
    return pd.factorize(np.where(counted, groups, -1 - np.arange(len(groups))))[0]


def _pairs(sizes: np.ndarray | pd.Series | int) -> float:
    """Return the total number of pairs of rows within groups of these sizes."""
    counts = np.asarray(sizes, dtype=np.float64)
    return float((counts * (counts - 1) / 2).sum())
