import csv
import os
import signal
import subprocess
import time
from pathlib import Path

from tests.conftest import command_line

OWN_LOSSES = '''
import os
import signal
import time
from pathlib import Path

import torch

from abstain import MultiplicativeCS


class Slow(MultiplicativeCS):
    """Waits, in each step of training, for as long as the file `hold` exists."""

    def forward(self, scores, rejector, target):
        while len(target) == 128 and Path("hold").exists():
            Path(f"held-{os.getpid()}").write_text(str(torch.get_num_threads()))
            time.sleep(0.05)
        return super().forward(scores, rejector, target)


class Fragile(MultiplicativeCS):
    """At a cost of 0.3, it fails in training in the way that the file `fail` names."""

    def forward(self, scores, rejector, target):
        if len(target) == 128 and Path("fail").exists() and self.cost > 0.25:
            if Path("fail").read_text() == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise ValueError("my own mistake")
        return super().forward(scores, rejector, target)
'''


def table(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def results(folder="sweep"):
    return table(Path(folder) / "results.csv")


def finished(folder="sweep"):
    """When each finished trial wrote its result."""
    return {p.parent.name: p.stat().st_mtime_ns for p in Path(folder).glob("*/result.json")}


def start(command):
    """In a process group of its own, as a shell would."""
    return subprocess.Popen(
        command_line(command),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )


def until(condition, process=None):
    deadline = time.monotonic() + 300
    while not (outcome := condition()):
        assert process is None or process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return outcome


def processes_here():
    """Those, other than this one, that work in the test's folder."""
    found = []
    for link in Path("/proc").glob("[0-9]*/cwd"):
        try:
            if link.readlink() == Path.cwd() and int(link.parent.name) != os.getpid():
                found.append(int(link.parent.name))
        except OSError:
            continue
    return found
