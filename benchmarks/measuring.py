"""The time and memory of a command, with all the processes that it starts."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from reproduce.steps import python_path

_SAMPLING_SECONDS = 1.0


@dataclass(frozen=True)
class Cost:
    seconds: float
    memory: int


@dataclass(frozen=True)
class Command:
    """What follows `python -m`. Unless it is timed `whole`, it reports its seconds of training.

    One that is `sampled` does a part of its work, and reports the seconds that it has skipped.
    """

    words: str
    whole: bool = False
    wandb: str = "disabled"
    sampled: bool = False

    def measure(self, gpu: bool) -> Cost:
        environment = os.environ | {"PYTHONPATH": python_path(), "WANDB_MODE": self.wandb}
        environment |= {} if gpu else {"CUDA_VISIBLE_DEVICES": ""}
        with tempfile.TemporaryDirectory() as name:
            out, err, memory = Path(name, "out"), Path(name, "err"), 0
            started = time.monotonic()
            with out.open("w") as stdout, err.open("w") as stderr:
                command = [sys.executable, "-m", *self.words.split()]
                process = subprocess.Popen(
                    command, cwd=name, env=environment, stdout=stdout, stderr=stderr
                )
            while process.returncode is None:
                memory = max(memory, _memory(process.pid))
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_SAMPLING_SECONDS)
            if process.returncode:
                sys.exit(f"`{self.words}` failed:\n{err.read_text()}")
            if self.whole:
                skipped = json.loads(out.read_text())["skipped"] if self.sampled else 0
                return Cost(time.monotonic() - started + skipped, memory)
            report = next(Path(name).glob("runs/*/result.json"), out)
            return Cost(json.loads(report.read_text())["seconds"], memory)


def _memory(leader: int) -> int:
    """On Linux, a page that several processes share counts once."""
    total = 0
    with suppress(psutil.Error):
        for process in (root := psutil.Process(leader), *root.children(recursive=True)):
            with suppress(psutil.Error):
                used = process.memory_full_info()
                total += getattr(used, "pss", used.rss)
    return total
