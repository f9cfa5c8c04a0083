"""Choosing by a column of the report, which is computed from a trial's validation outputs."""

from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import abstain
from abstain.decisions.costs import Costs, Prices
from abstain.decisions.predictions import Predictions
from abstain.decisions.sample import LabelledSample
from abstain.runs.search import read_search
from abstain.runs.standings import measured
from tests.sweeps.helpers import results

SWEEP = "sweep --config vehicle --method chow --trainer.max_epochs 2 --workers 1"


def test_the_highest_validation_auroc_wins(cli):
    cli(f"{SWEEP} --sweep_dir sweep --search 4 --search_metric val_auroc").ok()
    searched = {row["optimizer.lr"]: float(row["val_auroc"]) for row in results()}
    cli(f"{SWEEP} --sweep_dir all optimizer.lr={','.join(searched)}").ok()
    expected = {}
    for row in results("all"):
        val = abstain.open_run(Path("all", row["trial"])).outputs["val"]
        is_right = val["best_guess"] == val["target"]
        expected[row["optimizer.lr"]] = roc_auc_score(is_right, val["score"])
    assert searched == pytest.approx(expected, abs=0.002)
    (choice,) = read_search(Path("sweep")).choices
    assert str(choice.values["optimizer.lr"]) == max(expected, key=expected.get)
    assert choice.score == pytest.approx(max(searched.values()))
    assert len(list(Path("sweep").glob("*/result.json"))) <= 2


def test_a_trial_without_mistakes_has_the_best_auroc():
    predictions = Predictions.from_logits(np.eye(2), np.array([0.2, 0.4]))
    val = LabelledSample(predictions, np.arange(2), np.arange(2))
    assert measured("auroc", val, Prices(Costs(0.2), ["a", "b"], 2)) == {"auroc": 1.0}
