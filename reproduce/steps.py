"""Running commands one after another within a time limit, with a journal to go on from."""

import json
import os
import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abstain.runtime.files import write_atomically
from abstain.runtime.messages import info

ROOT = Path(__file__).parents[1]
_SECONDS_TO_STOP, _SECONDS_TO_START = 15, 10


@dataclass(frozen=True)
class Step:
    """
    Args:
        arguments: what follows `python -m`.
        figures: from what it printed to what the journal keeps of it.
        resumes: whether it goes on where it was stopped. If not, it starts again.
    """

    name: str
    arguments: list[str]
    figures: Callable[[str], dict[str, Any]] = lambda printed: {}
    resumes: bool = True


class Journal:
    """Each step's `status`, `seconds` over all attempts, and `figures`, kept in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._path = folder, folder / "journal.json"
        fresh: dict[str, Any] = {"id": secrets.token_hex(8), "steps": {}}
        self.content: dict[str, Any] = (
            json.loads(self._path.read_bytes()) if self._path.is_file() else fresh
        )
        self.steps: dict[str, dict[str, Any]] = self.content["steps"]

    def status(self, name: str) -> str:
        return str(self.steps.get(name, {}).get("status", "pending"))

    def log(self, name: str) -> Path:
        return self.folder / "logs" / f"{name.replace(' ', '-')}.log"

    def save(self) -> None:
        write_atomically(self._path, json.dumps(self.content, indent=1) + "\n")

    def run(self, steps: Iterable[Step], deadline: float | None = None) -> None:
        """Run what is not done, and return by `deadline` on the monotonic clock.

        A step that failed earlier waits until the others have had their turn. So does one that
        cannot resume and has been stopped twice, or it might take all the time of every attempt.
        """
        later = []
        for step in steps:
            entry = self.steps.get(step.name, {})
            if entry.get("status") == "failed" or (not step.resumes and entry.get("stops", 0) > 1):
                later.append(step)
            elif not self._attempt(step, deadline):
                return
        for step in later:
            if not self._attempt(step, deadline):
                return

    def _attempt(self, step: Step, deadline: float | None) -> bool:
        """Whether there is time for another step."""
        if self.status(step.name) == "done":
            return True
        started = time.monotonic()
        limit = deadline - _SECONDS_TO_STOP - started if deadline else None
        if limit is not None and limit < _SECONDS_TO_START:
            return False
        info(f"{step.name} …")
        entry = self.steps.setdefault(step.name, {"seconds": 0.0, "stops": 0})
        status = None
        try:
            status, printed = _run(step.arguments, self.log(step.name), limit)
            entry["figures"] = step.figures(printed) if status == 0 else {}
        finally:
            seconds = time.monotonic() - started
            entry["status"] = "stopped" if status is None else "failed" if status else "done"
            entry["stops"] += status is None
            entry["seconds"] = round(seconds + step.resumes * entry["seconds"], 1)
            self.save()
        where = f"; see {self.log(step.name)}" if status else ""
        info(f"{step.name}: {entry['status']} after {seconds:.0f} s{where}")
        return status is not None


def python_path() -> str:
    """This checkout, and then the PYTHONPATH that may hold its dependencies."""
    return os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))


def _run(arguments: list[str], log: Path, limit: float | None) -> tuple[int | None, str]:
    """The exit status, or None if the time ran out, and stdout. The log gets both streams."""
    log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("a", encoding="utf-8") as errors:
        process = subprocess.Popen(
            [sys.executable, "-m", *arguments],
            env=os.environ | {"PYTHONPATH": python_path()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
            start_new_session=True,
        )
        try:
            printed = process.communicate(timeout=limit)[0]
        except subprocess.TimeoutExpired:
            return None, ""
        finally:
            _stop(process)
        errors.write(printed)
    return process.returncode, printed


def _stop(process: subprocess.Popen[str]) -> None:
    """Ask it to end, and then kill whatever is left of all that it started."""
    process.terminate()
    with suppress(subprocess.TimeoutExpired):
        process.wait(_SECONDS_TO_STOP - 2)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()
