"""Sending what was recorded offline to W&B."""

import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from abstain.errors import RunError
from abstain.messages import counted

_AT_ONCE = 200  # keeps the command line short


def unsent(folders: Iterable[Path]) -> list[Path]:
    """The offline recordings in these folders that W&B's client has not marked as sent."""
    logs = (log for folder in folders for log in sorted(folder.glob("wandb/offline-run-*/*.wandb")))
    return [log for log in logs if not log.with_name(f"{log.name}.synced").exists()]


def upload(folders: list[Path]) -> int:
    """Returns how many recordings it sent. The parts of a resumed run become one run."""
    logs = [str(log.resolve()) for log in unsent(folders)]
    environment = {name: value for name, value in os.environ.items() if name != "WANDB_MODE"}
    for start in range(0, len(logs), _AT_ONCE):
        command = [sys.executable, "-P", "-m", "wandb", "sync", "--yes", *logs[start:][:_AT_ONCE]]
        subprocess.run(command, stdin=subprocess.DEVNULL, stdout=2, env=environment, check=False)
    if left := len(unsent(folders)):
        raise RunError(
            f"W&B did not take {left} of {counted(len(logs), 'recording')}; its client says why "
            "above. Run the same command again to send the rest."
        )
    return len(logs)
