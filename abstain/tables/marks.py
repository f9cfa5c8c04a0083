"""The columns in which `predict` records how it decided, when a file comes back with labels."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from abstain.decisions.sampling import Doubt, Sampling, doubt_from_blanks, without_stray_blanks
from abstain.tables.names import as_text, loose_name, positions

REVIEWED = "abstain"
AUDIT = "audit"
RULE = "rule"
# The further columns of a reviewers' queue
SUGGESTION = "suggestion"
REASON = "reason"
DECIDED_BY = "decided_by"
DECIDED_AT = "decided_at"
INPUT_ROW = "input_row"
POSITION = "queue_position"
TICKET = "queue_ticket"
_FLAGS = {"1": True, "yes": True, "0": False, "no": False, "": False}  # as `loose_name` spells them


def rule_name(certificate: int | None) -> str:
    """Return what the column `rule` calls a certificate's rule, or else the model's own."""
    return f"certificate {certificate}" if certificate else "own"


def short_id(run_id: str) -> str:
    """Return the part of a run's id that a queue records."""
    return run_id[:8].lower()


def rule_numbers(cells: pd.Series) -> list[int]:
    """Return the numbers of the certificates that a column `rule` names, and 0 for the own rule."""
    matches = (re.match(r"own\b|certificate (\d+)", x.casefold()) for x in as_text(cells).unique())
    return [int(match[1] or 0) for match in matches if match]


def parse_flags(cells: pd.Series) -> pd.Series:
    """Return True or False for each cell, or a missing value where it is neither."""
    numbers, distinct = pd.factorize(cells, use_na_sentinel=False)
    flags = np.array([_FLAGS.get(loose_name(x)) for x in as_text(pd.Series(distinct))], object)
    return pd.Series(flags[numbers], cells.index)


def name_hashes(cells: pd.Series) -> np.ndarray:
    """Return a number for each cell of ids or groups. It is the same in any file that has it."""
    # A spreadsheet may drop a whole number's leading zeros, or add `.0` to it.
    names = as_text(cells).str.replace(r"^0*(\d+)(\.0+)?$", r"\1", regex=True)
    return pd.util.hash_array(names.to_numpy(object)).view(np.int64)


class TableSampling(NamedTuple):
    """How the rows of a table to fit on were sampled.

    Args:
        weights: how many rows each row stands for, or 0 if it is not part of the sample.
        doubt: why the labelled rows may not be a fair sample.
        blank_weight: how many rows the sampled rows without a label stand for.
    """

    weights: np.ndarray
    doubt: Doubt | None
    blank_weight: float = 0.0

    def blanks(self, rows: np.ndarray, latest: np.ndarray | None = None) -> np.ndarray | None:
        """Return `LabelledSample.blanks` for the labelled `rows`, or None if no label is blank.

        A random split would have drawn its share of the blanks, so they are spread over all rows.
        In a split by time, `latest` marks the test rows. Those get all the blanks, since the latest
        labels are the likeliest to be missing.
        """
        among = latest if latest is not None and latest.any() else np.ones(len(rows), bool)
        labelled_weight = self.weights[rows][among].sum()
        if not (self.blank_weight and labelled_weight):
            return None
        return among * self.blank_weight / labelled_weight


def sampling_of(table: pd.DataFrame, labelled: np.ndarray, name: str) -> TableSampling:
    """Work out how a table to fit on was sampled, from any columns `abstain` and `audit`."""
    places = positions([REVIEWED, AUDIT], list(table.columns))
    flags = [parse_flags(table.iloc[:, place]) for place in places if place >= 0]
    weights = np.ones(len(table))
    reviewed = np.zeros(len(table), bool)
    if len(flags) == 2 and all(column.notna().all() for column in flags):
        reviewed, audited = (column.to_numpy(bool) for column in flags)
        if reviewed.all():
            doubt = Doubt("selected", f"All rows of {name} had been sent to review.")
            return TableSampling(weights, doubt)
        if not reviewed.any():
            doubt = Doubt("selected", f"No row of {name} had been sent to review.")
            return TableSampling(weights, doubt)
        weights = Sampling.of_audit(labelled, reviewed, audited).weights
    blank_weight = float(weights[~labelled].sum())
    weights = without_stray_blanks(weights, labelled, reviewed)
    return TableSampling(weights, doubt_from_blanks(labelled[weights > 0], name), blank_weight)
