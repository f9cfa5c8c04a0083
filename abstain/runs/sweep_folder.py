"""The folder of a sweep: its manifest of trials, their status, and their locks.

Beside each trial's run folder, it holds the following.

- `sweep.json`: the trials' configs and stacks, a search's settings and choices, and accepted edits.
- `results.csv`: for each trial its swept values, `status`, test and validation figures and `error`.
- `logs/`: each process's output over all its attempts, and why a trial failed.
- `scores/`: the validation figures of the trials that have lost a search.
- `stacks/`: the checkpoints of stacks, for resuming and extending.
- `set_aside/`, `slurm/`, `wandb/`: trials that were rerun, submitit's files, and the overview run.
"""

import json
import re
import secrets
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import Any, Literal

from filelock import Timeout

from abstain.config import Config
from abstain.runs import layout
from abstain.runs.search_record import SearchRecord
from abstain.runtime.errors import InputError
from abstain.runtime.files import PARTIAL, write_atomically
from abstain.runtime.locks import Lock

FORMAT = 1
MANIFEST = "sweep.json"
RESULTS = "results.csv"
_LOCKS = ".locks"

Status = Literal["finished", "failed", "pending"]


@dataclass
class Trial:
    """One run of a sweep.

    Args:
        name: the name of its run folder.
        source: the name of the config file that it came from.
        config: its resolved config.
        code: the checksums of the user's source files at the time the trial was checked.
        epochs: the number of epochs that it will train, over all stages.
        stack: the name of the stack in which it trains, if any.
        asked: the config keys that the user has set. None if release 0.1.0 stored the trial.
    """

    name: str
    source: str
    config: Config
    code: dict[str, str] = field(default_factory=dict)
    epochs: int = 1
    stack: str | None = None
    asked: list[str] | None = None


@dataclass(frozen=True)
class Edit:
    """An edit of a source file that the user has accepted.

    Args:
        before: the checksums of the module with which trials had been trained.
        after: its checksum since the edit.
    """

    module: str
    before: list[str]
    after: str
    accepted_at: str


@dataclass
class Manifest:
    """The contents of sweep.json.

    Args:
        id: a random id that tells sweeps with the same name apart in W&B.
        swept: the config keys that the grid varies.
        trials: the trials, by name.
        search: what a search has tried and chosen. A plain sweep has None.
    """

    id: str
    swept: list[str]
    trials: dict[str, Trial]
    search: SearchRecord | None = None
    edits: list[Edit] = field(default_factory=list)


class SweepFolder:
    """Access to the files of one sweep."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def started(self) -> bool:
        return (self.path / MANIFEST).is_file()

    def read(self) -> Manifest:
        path = self.path / MANIFEST
        if not self.started:
            raise InputError(f"{self.path} is not a sweep folder. Give the --sweep_dir of a sweep.")
        try:
            saved = json.loads(path.read_bytes())
            if saved["format"] > FORMAT:
                raise InputError(
                    f"{path} has format {saved['format']}, and this version of abstain reads up "
                    f"to {FORMAT}. Upgrade abstain."
                )
            trials = {entry["name"]: _trial(entry) for entry in saved["trials"]}
            search = _search(saved["search"], trials) if "search" in saved else None
            edits = [Edit(**entry) for entry in saved.get("edits", [])]
            return Manifest(saved["id"], saved["swept"], trials, search, edits)
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}.") from None
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise InputError(
                f"{path} is corrupt. Delete it and run the sweep's commands again, which keeps "
                "the finished trials."
            ) from None

    @contextmanager
    def editing(self) -> Iterator[Manifest]:
        """Lock the manifest, yield it for editing, and then save it.

        The folder must be new, be empty, or already hold a sweep.
        """
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give --sweep_dir a new or empty folder.")
        names = {entry.name.removesuffix(PARTIAL) for entry in self.path.glob("*")}
        if names and not names & {MANIFEST, _LOCKS}:
            raise InputError(
                f"{self.path} holds other files. Give --sweep_dir a new or empty folder."
            )
        with self.locked():
            manifest = self.read() if self.started else Manifest(secrets.token_hex(4), [], {})
            yield manifest
            trials = [vars(trial) for trial in manifest.trials.values()]
            content = {"format": FORMAT, "id": manifest.id, "swept": manifest.swept}
            if manifest.edits:
                content["edits"] = [vars(edit) for edit in manifest.edits]
            if manifest.search:
                content["search"] = manifest.search.model_dump(mode="json")
            content["trials"] = trials
            write_atomically(self.path / MANIFEST, json.dumps(content) + "\n")

    def locked(self, name: str = "sweep", blocking: bool = True) -> ExitStack:
        """Acquire the lock called `name`. The default one guards the manifest and results.csv."""
        lock = Lock(self.path / _LOCKS / name)
        try:
            (self.path / _LOCKS).mkdir(parents=True, exist_ok=True)
            lock.acquire(blocking)
        except Timeout:
            raise
        except OSError as error:
            raise InputError(
                f"cannot write to {self.path}: {error.strerror}. Give another --sweep_dir."
            ) from None
        held = ExitStack()
        held.callback(lock.release)
        return held

    def hold(self, trials: Iterable[Trial], blocking: bool) -> ExitStack:
        """Lock these trials against other sweeps until the returned `ExitStack` is closed.

        Unless `blocking` is set, it raises `Timeout` if one of them is already locked.
        """
        with ExitStack() as locks:
            for name in sorted(trial.name for trial in trials):
                locks.enter_context(self.locked(name, blocking))
            return locks.pop_all()

    def run(self, trial: Trial) -> Path:
        """Return a trial's run folder."""
        return self.path / trial.name

    def log(self, trial: Trial) -> Path:
        return self.path / "logs" / f"{trial.stack or trial.name}.log"

    def note(self, trial: Trial, kind: Literal["failure", "job", "yaml"]) -> Path:
        """Return the path of the file with a trial's failure reason, Slurm job id or config."""
        return self.path / "logs" / f"{trial.name}.{kind}"

    def stack(self, name: str) -> Path:
        """Return the folder for the checkpoints of the stack called `name`."""
        return self.path / "stacks" / name

    def score(self, trial: Trial) -> Path:
        """Return the path of the file that takes the place of a run which has lost a search."""
        return self.path / "scores" / f"{trial.name}.json"

    def status(self, trial: Trial) -> Status:
        if (self.run(trial) / layout.RESULT).is_file() or self.score(trial).is_file():
            return "finished"
        return "failed" if self.note(trial, "failure").is_file() else "pending"

    def fail(self, trial: Trial, reason: str) -> None:
        write_atomically(self.note(trial, "failure"), reason)

    def failure(self, trial: Trial) -> str:
        try:
            return self.note(trial, "failure").read_text("utf-8", "replace")
        except FileNotFoundError:  # another sweep has begun to retry it
            return ""

    def set_aside(self, trial: Trial) -> None:
        """Move a trial's run folder or score into `set_aside/`, so that it can run again."""
        for source in filter(Path.exists, (self.run(trial), self.score(trial))):
            candidates = (self.path / "set_aside" / f"{source.name}.{n}" for n in count(1))
            destination = next(path for path in candidates if not path.exists())
            destination.parent.mkdir(exist_ok=True)
            source.rename(destination)


def _search(entry: dict[str, Any], trials: dict[str, Trial]) -> SearchRecord:
    search = SearchRecord.model_validate(entry)
    for study in search.studies:
        if not set(study.trial_names()) <= trials.keys():
            raise KeyError(study.group)
    return search


def _trial(entry: dict[str, Any]) -> Trial:
    trial = Trial(**entry)
    for name in (trial.name, trial.stack or trial.name):  # a name must not escape the folder
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise ValueError(name)
    if not {"method", "cost", "seed", "data", "trainer", "wandb"} <= trial.config.keys():
        raise KeyError(trial.name)
    return trial
