"""The monitor's memory: the evidence against each promise, and the batches that it has counted."""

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

    def count(self, prints: np.ndarray) -> int:
        """Note a batch by its rows' fingerprints, and return how many of its first are not new.

        That is all for a batch that has come before, in any order, and for a file that has grown,
        the rows that it had.
        """
        sizes = {each["rows"] for each in self.batches if each["rows"] <= len(prints)}
        starts = ({"rows": size, "digest": _digest(prints[:size])} for size in sizes)
        old = max((each["rows"] for each in starts if each in self.batches), default=0)
        if old < len(prints):
            self.batches.append({"rows": len(prints), "digest": _digest(prints)})
        return int(old)


def _digest(prints: np.ndarray) -> str:
    return hashlib.sha256(np.sort(prints).tobytes()).hexdigest()[:32]


def read_state(path: Path, owner: dict[str, Any], limits: Sequence[float]) -> State:
    """Return what the file holds, or a new state. `owner` names the model and its rule."""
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
        batches = [{"rows": int(x["rows"]), "digest": x["digest"]} for x in saved["batches"]]
        return State([Evidence(**each) for _, each in pairs], batches)
    except InputError:
        raise
    except (OSError, ValueError, LookupError, TypeError):
        raise InputError(f"{path} is not a monitor's state. Give another --state.") from None


@contextmanager
def editing_state(path: Path, owner: dict[str, Any], limits: Sequence[float]) -> Iterator[State]:
    """Lock, yield and save the state. A kill leaves it with the whole batch, or without."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(f".{path.name}.lock")):
            yield (state := read_state(path, owner, limits))
            write_atomically(path, json.dumps({"format": FORMAT, "owner": owner, **asdict(state)}))
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}. Give another --state.") from None
