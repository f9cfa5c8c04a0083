"""The monitor's saved state: each case that counts as evidence, with its latest label."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from abstain.decisions.sample import UNLABELLED
from abstain.deploy.cases import NEW, match_cases
from abstain.runs import migrate
from abstain.runtime.errors import InputError
from abstain.runtime.files import write_atomically
from abstain.runtime.locks import Lock

FORMAT = 2
NO_ID = 0  # in the place of the hash of an id, a group or a segment
# A case's columns. The first four are hashes. `batch` numbers the files that have added cases.
CASE_TYPES = {
    "inputs": "int64",
    "id": "int64",
    "group": "int64",
    "segment": "int64",
    "batch": "int64",
    "lacks": "int64",
    "answer": "int64",
    "reviewed": "bool",
    "target": "int64",
    "paid": "float64",
}


class Lacks(IntEnum):
    """Which kind of row a case's file seemed to have left out. It limits what the case can show."""

    NOTHING = 0
    REVIEWS = 1
    AN_ANSWER = 2


class Added(NamedTuple):
    """How many of a file's cases the state had already, and for how many it had another label."""

    known: int
    relabelled: int


def _no_cases() -> pd.DataFrame:
    return pd.DataFrame(columns=list(CASE_TYPES)).astype(CASE_TYPES)


@dataclass
class State:
    """The cases so far.

    Args:
        id_column: the column from which the cases' ids were read, if any.
        earlier: the `evidence` and `batches` of a release that kept no cases.
    """

    cases: pd.DataFrame = field(default_factory=_no_cases)
    id_column: str | None = None
    earlier: dict[str, Any] | None = None

    def add(self, rows: pd.DataFrame, id_column: str | None, is_fair: bool) -> Added:
        """Take in a file's sampled rows.

        A known case takes the row's values, unless that would erase its label. New cases are added
        only if the rows are a fair sample.
        """
        if id_column and id_column != self.id_column:
            self.cases["id"] = NO_ID
            self.id_column = id_column
        places = self._find(rows, has_ids=bool(id_column))
        is_known = places != NEW
        known = rows[is_known].set_axis(places[is_known])
        if id_column:
            self.cases.loc[known.index, "id"] = known["id"]
        in_a_segment = known[known["segment"] != NO_ID]
        self.cases.loc[in_a_segment.index, "segment"] = in_a_segment["segment"]
        labelled = known[known["target"] != UNLABELLED]
        corrected = labelled.drop(columns=["id", "group", "segment", "lacks"])
        earlier = self.cases.loc[corrected.index, "target"]
        relabelled = (earlier != UNLABELLED) & (earlier != corrected["target"])
        self.cases.loc[corrected.index, corrected.columns] = corrected
        if is_fair and not is_known.all():
            batch = self.cases["batch"].to_numpy().max(initial=0) + 1
            new = rows[~is_known].assign(batch=batch)
            self.cases = pd.concat([self.cases, new], ignore_index=True)
        return Added(int(is_known.sum()), int(relabelled.sum()))

    def counted_earlier(self, row_hashes: np.ndarray) -> int:
        """Return how many of a file's leading rows an earlier release has counted already."""
        batches = self.earlier["batches"] if self.earlier else []
        sizes = (x["rows"] for x in batches if _digest(row_hashes[: x["rows"]]) == x["digest"])
        return int(max(sizes, default=0))

    def _find(self, rows: pd.DataFrame, has_ids: bool) -> np.ndarray:
        """Return the position of each row's case: by its id, or else by its inputs."""
        cases = self.cases
        places = np.full(len(rows), NEW)
        if has_ids:
            named = cases[cases["id"] != NO_ID]
            places = np.append(named.index, NEW)[pd.Index(named["id"]).get_indexer(rows["id"])]
            cases = cases[cases["id"] == NO_ID]
        unknown = places == NEW
        inputs = rows["inputs"].to_numpy()[unknown]
        found = match_cases(cases["inputs"].to_numpy(), cases["batch"].to_numpy(), inputs)
        places[unknown] = np.append(cases.index, NEW)[found]
        return places


def _digest(row_hashes: np.ndarray) -> str:
    return hashlib.sha256(np.sort(row_hashes).tobytes()).hexdigest()[:32]


def read_state(path: Path, owner: dict[str, Any]) -> State:
    """Read the state, or return a new one if the file does not exist.

    `owner` identifies the model and its rule. A file saved for another owner is refused.
    """
    if not path.exists():
        return State()
    try:
        saved = json.loads(path.read_bytes())
        if saved["format"] > FORMAT:
            raise InputError(f"{path} has format {saved['format']}. Upgrade abstain.")
        if saved["owner"] != owner:
            raise InputError(
                f"{path} is the state of another model or certificate. Give another --state."
            )
        saved = migrate.monitor_state(saved)
        cases = pd.DataFrame(saved["cases"], columns=list(CASE_TYPES)).astype(CASE_TYPES)
        return State(cases, saved["id_column"], saved["earlier"])
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(f"{path} is not a monitor's state. Give another --state.") from None


@contextmanager
def editing_state(path: Path, owner: dict[str, Any]) -> Iterator[State]:
    """Lock the state file, yield the state, and then save it.

    The save is atomic, so if the process is killed, the batch is counted either fully or not at
    all.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with Lock(path.with_name(f".{path.name}.lock")):
            state = read_state(path, owner)
            yield state
            content = vars(state) | {"cases": {x: state.cases[x].tolist() for x in CASE_TYPES}}
            write_atomically(path, json.dumps({"format": FORMAT, "owner": owner, **content}))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Give another --state.") from None
