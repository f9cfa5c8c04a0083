"""The one writer of a run folder."""

import csv
import io
import json
import os
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from filelock import FileLock, Timeout
from safetensors.torch import save
from torch import Tensor

from abstain.config.identity import differences
from abstain.metrics.summary import Outputs
from abstain.runs import layout
from abstain.runs.model import Model
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, warn
from abstain.runtime.files import PARTIAL, write_atomically
from abstain.runtime.text import to_csv


def dump_config(config: dict[str, Any]) -> str:
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return yaml.dump(config, Dumper=dumper, sort_keys=False, allow_unicode=True)


class RunWriter:
    """Writes a run folder's files. Get one from `lock_run`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def start(
        self, config: dict[str, Any], data: str, sources: dict[str, str], revision: int
    ) -> None:
        record = {
            "id": secrets.token_hex(8),
            "data": data,
            "sources": sources,
            "revision": revision,
        }
        write_atomically(self.folder / layout.CONFIG, dump_config(config))
        self._json(layout.RUN, record)

    def inherit_epochs(self, earlier: Run) -> None:
        """Begin metrics.csv with the epochs of the run that this one extends."""
        if not (path := self.folder / layout.METRICS).exists():
            earlier.metrics()  # which names a damaged file
            write_atomically(path, (earlier.folder / layout.METRICS).read_bytes())

    def keep_epochs(self, epochs: int, whole: bool) -> None:
        """Cut metrics.csv back to a checkpoint's epochs. If `whole`, it should have them all."""
        path = self.folder / layout.METRICS
        lines = path.read_bytes().splitlines(keepends=True) if epochs and path.is_file() else []
        lines = [line for line in lines[: 1 + epochs] if line.endswith(b"\n")]
        if whole and epochs and len(lines) <= epochs:
            warn(
                f"{path} is damaged, and the curves will lack some epochs. The model is not harmed."
            )
        write_atomically(path, b"".join(lines))

    def add_epochs(self, rows: Sequence[Mapping[str, float | None]]) -> None:
        if not rows:
            return
        with (self.folder / layout.METRICS).open("a+", newline="", encoding="utf-8") as file:
            file.seek(0)
            saved = csv.DictReader(file)
            header = list(dict.fromkeys(chain(saved.fieldnames or [], *rows)))
            if saved.fieldnames and header != saved.fieldnames:  # a method logs a new term
                write_atomically(self.folder / layout.METRICS, to_csv([*saved, *rows]))
                return
            writer = csv.DictWriter(file, header, lineterminator="\n")
            if not saved.fieldnames:
                writer.writeheader()
            writer.writerows(rows)
            file.flush()
            os.fsync(file.fileno())

    @staticmethod
    def save_checkpoint(path: Path, checkpoint: dict[str, Any]) -> None:
        buffer = io.BytesIO()  # writing to a file, torch would report a full disk as its own bug
        torch.save(checkpoint, buffer)
        write_atomically(path, buffer.getvalue())

    def add_samples(self, seen: np.ndarray | None, thumbnails: dict[int, dict[str, str]]) -> None:
        if seen is not None:
            self._tensors(layout.SEEN, {"fingerprints": torch.from_numpy(seen)})
        if thumbnails:
            self._json(layout.THUMBNAILS, {"images": thumbnails})

    def add_reference(self, reference: dict[str, Any] | None) -> None:
        if reference:
            self._json(layout.REFERENCE, reference, None)  # indenting its many numbers is slow

    def finish(self, model: Model, outputs: dict[str, Outputs], result: dict[str, Any]) -> None:
        self._tensors(layout.WEIGHTS, model.state_dict())
        self._json(layout.DESCRIPTION, model.description.to_json())
        for split, columns in outputs.items():
            self._outputs(layout.OUTPUTS.format(split=split), columns)
        self._json(layout.RESULT, result)

    def _outputs(self, name: str, outputs: Outputs) -> None:
        self._tensors(name, {key: x for key, x in vars(outputs).items() if x is not None})

    def _tensors(self, name: str, tensors: Mapping[str, Tensor]) -> None:
        # Cloned, because safetensors refuses tied weights and strided views.
        dense = torch.contiguous_format
        plain = {key: value.cpu().clone(memory_format=dense) for key, value in tensors.items()}
        write_atomically(self.folder / name, save(plain))

    def _json(self, name: str, content: dict[str, Any], indent: int | None = 2) -> None:
        text = json.dumps({"format": layout.FORMAT, **content}, indent=indent)
        write_atomically(self.folder / name, text + "\n")


@contextmanager
def lock_run(folder: Path) -> Iterator[RunWriter]:
    """Lock a folder that is new, empty or a run's. However the process ends, so does the lock."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give --run_dir a new or empty folder.")
    if folder.is_dir() and not Run(folder).started:
        names = {path.name.removesuffix(PARTIAL) for path in folder.iterdir()}
        # Our lock file shows that a config.yaml is from a start that was cut short.
        begun = {layout.LOCK, layout.CONFIG, layout.RUN, layout.DATA}
        if names - (begun if layout.LOCK in names else set()):
            raise InputError(f"{folder} holds other files. Give --run_dir a new or empty folder.")
    lock = FileLock(folder / layout.LOCK)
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


@contextmanager
def started(
    run: Run, config: dict[str, Any], data: str, sources: dict[str, str], revision: int
) -> Iterator[RunWriter]:
    """Lock the folder, and start this run there, unless it has begun already."""
    with lock_run(run.folder) as writer:
        if run.started:
            refuse_if_stale(run, config, data, sources)
        else:
            writer.start(config, data, sources, revision)
        yield writer


def refuse_if_stale(run: Run, config: dict[str, Any], data: str, sources: dict[str, str]) -> None:
    if changed := differences(run.config(), config) or run.changes(data, sources):
        raise InputError(
            f"{run.folder} holds another run: {'; '.join(changed)}. "
            "Undo that to go on with it, or give another --run_dir."
        )


def finished_files(folder: Path) -> dict[str, bytes]:
    """Return a finished run's files by their paths in it, without checkpoints, the result last."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    names = [path.as_posix() for path in paths if path.parts[0] not in ("checkpoints", layout.LOCK)]
    names.sort(key=lambda name: (name == layout.RESULT, name != layout.CONFIG, name != layout.RUN))
    return {name: (folder / name).read_bytes() for name in names}


def restore_run(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write what `finished_files` has read into a new or empty folder."""
    with lock_run(folder):
        if Run(folder).started:
            raise InputError(f"{folder} holds a run already. Give --run_dir a new or empty folder.")
        for name, content in files.items():
            write_atomically(folder / name, content)


def add_certificate(run: Run, certificate: dict[str, Any]) -> int:
    """Store a certificate, bound to the run's weights, and return its number."""
    try:
        with FileLock(run.folder / layout.LOCK):
            number = max(run.certificate_numbers(), default=0) + 1
            content = {"number": number, **certificate, "weights": run.weights_checksum()}
            RunWriter(run.folder)._json(layout.CERTIFICATE.format(number=number), content)
    except OSError as error:
        raise InputError(
            f"cannot write to {run.folder}: {error.strerror}. Certify a copy of the run."
        ) from None
    return number


def add_shift(run: Run, name: str, outputs: Outputs, record: dict[str, Any]) -> None:
    """Store a model's outputs on a further test set, and then their record."""
    try:
        with FileLock(run.folder / layout.LOCK):
            writer = RunWriter(run.folder)
            writer._outputs(layout.SHIFT_OUTPUTS.format(name=name), outputs)
            writer._json(layout.SHIFT.format(name=name), record)
    except OSError as error:
        raise InputError(
            f"cannot write to {run.folder}: {error.strerror}. Test a copy of the run."
        ) from None
