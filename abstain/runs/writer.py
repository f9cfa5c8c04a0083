"""Writing a run's files, into its folder or into memory."""

import csv
import json
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from filelock import Timeout
from safetensors.numpy import save

from abstain.config import Config
from abstain.decisions.policy import Policy
from abstain.decisions.sample import LabelledSample
from abstain.runs import layout
from abstain.runs.policies import pack_policy
from abstain.runs.records import ModelRecord, RunRecord
from abstain.runtime.errors import InputError, warn
from abstain.runtime.files import PARTIAL, write_atomically
from abstain.runtime.locks import Lock
from abstain.runtime.text import to_csv

Epoch = Mapping[str, float | None]  # a row of metrics.csv


@dataclass(frozen=True)
class RunContents:
    """What a finished run holds besides its config and its epochs.

    Args:
        weights: the scorer's weights, as a safetensors file.
        outputs: the final predictions for "val" and any "test".
        seen: the hashes of the rows that it has learnt from.
        reference: the distribution of each column, for `monitor`.
        thumbnails: by row, the images or texts that a report may show.
        unlabelled: another model's log-probabilities for further rows, to place thresholds on.
    """

    model: ModelRecord
    weights: bytes
    policy: Policy
    outputs: Mapping[str, LabelledSample]
    result: dict[str, Any]
    seen: np.ndarray | None = None
    reference: dict[str, Any] | None = None
    thumbnails: dict[int, dict[str, str]] = field(default_factory=dict)
    unlabelled: np.ndarray | None = None


def dump_config(config: Config) -> str:
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return yaml.dump(config, Dumper=dumper, sort_keys=False, allow_unicode=True)


def dump_arrays(arrays: Mapping[str, np.ndarray], metadata: dict[str, str] | None = None) -> bytes:
    """Return the arrays as a safetensors file."""
    return save({name: np.asarray(values, order="C") for name, values in arrays.items()}, metadata)


def dump_sample(sample: LabelledSample) -> bytes:
    """Return a sample as a safetensors file, with its `doubt` as metadata."""
    return dump_arrays(sample.to_arrays(), sample.doubt and {"doubt": json.dumps(sample.doubt)})


class RunWriter:
    """Writes a run's files. `Run.create` gives one that holds the folder's lock."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def write(self, name: str, content: bytes) -> None:
        write_atomically(self.folder / name, content)

    def write_json(self, name: str, content: dict[str, Any], indent: int | None = 2) -> None:
        stamped = {"format": layout.FORMAT} | {k: content[k] for k in content if k != "format"}
        text = json.dumps(stamped, indent=indent)
        self.write(name, f"{text}\n".encode())

    def start(
        self, config: Config, record: RunRecord, split: Mapping[str, np.ndarray] | None
    ) -> None:
        """Write the files that identify a run. The last of them marks it as started."""
        self.write(layout.CONFIG, dump_config(config).encode())
        if split:
            self.write(layout.SPLIT, dump_arrays(split))
        self.write_json(layout.RUN, record.replace(id=secrets.token_hex(8)).model_dump())

    def inherit_epochs(self, metrics: bytes) -> None:
        """Begin metrics.csv with that of an earlier run, unless it has begun already."""
        if not (self.folder / layout.METRICS).exists():
            self.write(layout.METRICS, metrics)

    def keep_epochs(self, epochs: int, expect_all: bool) -> None:
        """Cut metrics.csv back to a checkpoint's epochs. With `expect_all`, warn of lost ones."""
        path = self.folder / layout.METRICS
        lines = path.read_bytes().splitlines(keepends=True) if epochs and path.is_file() else []
        lines = [line for line in lines[: 1 + epochs] if line.endswith(b"\n")]
        if expect_all and epochs and len(lines) <= epochs:
            warn(
                f"{path} is damaged, and the curves will lack some epochs. The model is not harmed."
            )
        self.write(layout.METRICS, b"".join(lines))

    def add_epochs(self, rows: Sequence[Epoch]) -> None:
        if not rows:
            return
        with (self.folder / layout.METRICS).open("a+", newline="", encoding="utf-8") as file:
            file.seek(0)
            saved = csv.DictReader(file)
            header = list(dict.fromkeys(chain(saved.fieldnames or [], *rows)))
            if saved.fieldnames and header != saved.fieldnames:  # a method logs a new term
                self.write(layout.METRICS, to_csv([*saved, *rows]).encode())
                return
            writer = csv.DictWriter(file, header, lineterminator="\n")
            if not saved.fieldnames:
                writer.writeheader()
            writer.writerows(rows)
            file.flush()
            os.fsync(file.fileno())

    def finish(self, contents: RunContents) -> None:
        """Write all that is left. The result comes last, since it marks the run as finished."""
        if contents.seen is not None and len(contents.seen):
            self.write(layout.SEEN, dump_arrays({"fingerprints": contents.seen}))
        if contents.unlabelled is not None:
            self.write(layout.UNLABELLED, dump_arrays({"uncalibrated": contents.unlabelled}))
        if contents.thumbnails:
            self.write_json(layout.THUMBNAILS, {"images": contents.thumbnails})
        if contents.reference:
            self.write_json(layout.REFERENCE, contents.reference, indent=None)
        self.write(layout.WEIGHTS, contents.weights)
        self.write_json(layout.MODEL, contents.model.model_dump())
        policy, arrays = pack_policy(contents.policy)
        self.write_json(layout.POLICY, policy.model_dump())
        if arrays:
            self.write(layout.POLICY_ARRAYS, dump_arrays(arrays))
        for split, sample in contents.outputs.items():
            self.write(layout.OUTPUTS.format(split=split), dump_sample(sample))
        self.write_json(layout.RESULT, contents.result)


class MemoryWriter(RunWriter):
    """Keeps a run's files in `files`, in the order in which they are to be written."""

    def __init__(self) -> None:
        super().__init__(Path())
        self.files: dict[str, bytes] = {}
        self._epochs: list[Epoch] = []

    def write(self, name: str, content: bytes) -> None:
        self.files[name] = content

    def keep_epochs(self, epochs: int, expect_all: bool) -> None:
        """Do nothing, since a run in memory never resumes."""

    def add_epochs(self, rows: Sequence[Epoch]) -> None:
        self._epochs += rows
        self.write(layout.METRICS, to_csv(self._epochs).encode())

    def save(self, folder: Path) -> None:
        """Write the files into a new or empty folder."""
        with lock_run(folder) as writer:
            if (folder / layout.RUN).is_file():
                raise InputError(
                    f"{folder} holds a run already. Give --run_dir a new or empty folder."
                )
            for name, content in self.files.items():
                writer.write(name, content)


@contextmanager
def lock_run(folder: Path) -> Iterator[RunWriter]:
    """Lock a folder that is new, empty or a run's. A killed process does not keep the lock."""
    _require_usable(folder)
    lock = Lock(folder / layout.LOCK)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"another process is writing {folder}. Wait for it, or give another --run_dir."
        ) from None
    except OSError as error:
        raise InputError(
            f"cannot write to {folder}: {error.strerror}. Give another --run_dir."
        ) from None
    try:
        yield RunWriter(folder)
    finally:
        lock.release()


def _require_usable(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --run_dir a new or empty folder.")
    if not folder.is_dir() or (folder / layout.RUN).is_file():
        return
    names = {path.name.removesuffix(PARTIAL) for path in folder.iterdir()}
    if layout.LOCK in names:  # so these files are from a start that was cut short
        names -= {layout.CONFIG, layout.SPLIT, layout.RUN, layout.DATA}
        names = {name for name in names if not name.startswith(layout.LOCK)}
    if names:
        raise InputError(f"{folder} holds other files. Give --run_dir a new or empty folder.")
