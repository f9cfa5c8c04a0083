"""metrics.csv of a run that fails."""

import math
from pathlib import Path

import pytest

import abstain
from abstain.runs.run import Run
from abstain.training.callbacks.checkpoints import Checkpointing


class LateNaN(abstain.Chow):
    def objective(self, output, batch):
        return super().objective(output, batch) * (math.nan if batch.epoch == 4 else 1)


def test_a_diverged_run_keeps_each_completed_epoch_once(monkeypatch):
    monkeypatch.setattr(Checkpointing, "TRAINING_PER_SAVING", math.inf)  # saves only epoch 1
    for _ in range(2):
        with pytest.raises(RuntimeError, match="in epoch 5"):
            abstain.fit("vehicle", method=LateNaN(0.2), run_dir="run")
        assert [row["epoch"] for row in Run(Path("run")).metrics()] == [1, 2, 3, 4]
