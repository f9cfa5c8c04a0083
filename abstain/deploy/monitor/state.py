"""The monitor's saved state: the evidence against each promise, and the batches seen so far."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from abstain.decisions.drift import Evidence
from abstain.runtime.errors import InputError
from abstain.runtime.files import write_atomically

FORMAT = 1


@dataclass
class State:
    evidence: list[Evidence]
    batches: list[dict[str, Any]]

    def count(self, row_hashes: np.ndarray) -> int:
        """Record a batch by the hashes of its rows, and return how many leading rows are not new.

        For a batch seen before, in any row order, that is all of its rows. For a file that has
        grown since it was seen, it is the rows that the file had then.
        """
        sizes = {batch["rows"] for batch in self.batches if batch["rows"] <= len(row_hashes)}
        prefixes = ({"rows": size, "digest": _digest(row_hashes[:size])} for size in sizes)
        seen_rows = max((batch["rows"] for batch in prefixes if batch in self.batches), default=0)
        if seen_rows < len(row_hashes):
            self.batches.append({"rows": len(row_hashes), "digest": _digest(row_hashes)})
        return int(seen_rows)


def _digest(row_hashes: np.ndarray) -> str:
    return hashlib.sha256(np.sort(row_hashes).tobytes()).hexdigest()[:32]


def read_state(path: Path, owner: dict[str, Any], limits: Sequence[float]) -> State:
    """Read the state, or return a new one if the file does not exist.

    `owner` identifies the model and its rule. A file saved for another owner is refused.
    """
    if not path.exists():
        return State([Evidence(limit) for limit in limits], [])
    try:
        saved = json.loads(path.read_bytes())
        if saved["format"] > FORMAT:
            raise InputError(f"{path} has format {saved['format']}. Upgrade abstain.")
        if saved["owner"] != owner:
            raise InputError(
                f"{path} is the state of another model or certificate. Give another --state."
            )
        pairs = zip(limits, saved["evidence"], strict=True)
        batches = [
            {"rows": int(batch["rows"]), "digest": batch["digest"]} for batch in saved["batches"]
        ]
        return State([Evidence(**fields) for _, fields in pairs], batches)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(f"{path} is not a monitor's state. Give another --state.") from None


@contextmanager
def editing_state(path: Path, owner: dict[str, Any], limits: Sequence[float]) -> Iterator[State]:
    """Lock the state file, yield the state, and then save it.

    The save is atomic, so if the process is killed, the batch is counted either fully or not at
    all.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            state = read_state(path, owner, limits)
            yield state
            write_atomically(path, json.dumps({"format": FORMAT, "owner": owner, **asdict(state)}))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Give another --state.") from None
