"""The ticket of a row in a reviewers' queue: one cell that says how the row came to be there.

Each row has all that is known of its queue, so rows may be sorted, deleted or joined with others.
A ticket starts with a letter and has no spaces, so a spreadsheet leaves it as it is.
"""

import re

import pandas as pd

from abstain.runtime.errors import InputError
from abstain.tables.marks import TICKET
from abstain.tables.names import as_text

# run, queue: the ids of the run that decided, and of the queue.
# certificate: the number of the one whose rule decided, or 0 for the run's own.
# is_altered: 1 if a budget or other costs changed that rule.
# batch_rows, reviews, audits: the rows of the batch, and those that were reviewed and audited.
# position: the row's place in the queue, from 1.
# reviewed: 1 if the row went to review.
# audit_rank: its place among the audited rows, from 1, or 0 if it is not audited.
_FORMAT = (
    "m{run}-q{queue}-c{certificate}x{is_altered}-n{batch_rows}r{reviews}a{audits}"
    "-p{position}r{reviewed}a{audit_rank}"
)
_IDS = ("run", "queue")
_FIELDS = re.findall(r"{(\w+)}", _FORMAT)
_PATTERN = _FORMAT.format(
    **{name: rf"(?P<{name}>\w+)" if name in _IDS else rf"(?P<{name}>\d{{1,9}})" for name in _FIELDS}
)
_OF_THE_QUEUE = ["run", "certificate", "is_altered", "batch_rows", "reviews", "audits"]


def format_tickets(fields: pd.DataFrame) -> list[str]:
    """Return a ticket for each row of a table that has a column for each field."""
    return [_FORMAT.format_map(row) for row in fields.to_dict("records")]


def parse_tickets(cells: pd.Series, source: str) -> pd.DataFrame:
    """Return a column for each field. Refuse a cell that `format_tickets` has not made."""
    text = as_text(cells)
    fields = text.str.lower().str.extract(f"^{_PATTERN}$")
    _refuse(text[fields["run"].isna().to_numpy()], source)
    fields = fields.astype({name: "int64" for name in _FIELDS if name not in _IDS})
    fields = fields.reset_index(drop=True)
    first = fields.groupby("queue")[_OF_THE_QUEUE].transform("first")
    is_consistent = (fields[_OF_THE_QUEUE] == first).all(axis=1)
    is_consistent &= fields["audit_rank"] <= fields["audits"]
    is_consistent &= fields["audits"] <= fields["batch_rows"]
    is_consistent &= fields["reviews"] + (fields["reviewed"] == 0) <= fields["batch_rows"]
    _refuse(text[~is_consistent.to_numpy(bool)], source)
    return fields


def _refuse(text: pd.Series, source: str) -> None:
    if len(text):
        cell = repr(text.iloc[0][:60]) if text.iloc[0] else "empty"
        raise InputError(
            f"in row {text.index[0]} of {source}, {TICKET!r} is {cell}. Restore what `abstain "
            "predict` wrote there, or remove that row."
        )
