"""The experiments with a simple predictor: their tables in the docs, and a small copy of one."""

from argparse import Namespace
from pathlib import Path

import pandas as pd
import pytest

from benchmarks import scorecard
from reproduce import capacity
from reproduce.pages import KEPT, RESULTS, with_tables


def test_the_docs_show_the_committed_figures():
    tables = {
        "capacity": capacity.table_of(pd.read_csv(KEPT / "capacity-trials.csv"), capacity.FULL),
        "scorecard": scorecard.summary(pd.read_csv(scorecard.FIGURES)),
    }
    page = RESULTS.read_text(encoding="utf-8")
    assert all(f"<!-- made: {name} -->" in page for name in tables)
    assert page == with_tables(RESULTS, tables)


@pytest.mark.slow
def test_each_point_is_the_test_loss_of_the_setting_that_won_on_validation_rows(monkeypatch):
    budget = capacity.Budget(["vehicle"], widths=[0], seeds=2, settings=2, epochs=2)
    monkeypatch.setattr(capacity, "SMALL", budget)
    capacity.main(Namespace(folder=Path("made"), small=True, docs=False))

    points = pd.read_csv("made/capacity/capacity-trials.csv").set_index(["method", "seed"])
    trials = pd.read_csv("made/capacity_sweeps/width-0/results.csv").sort_values("setting")
    losses = trials["val_abstention_loss"].round(10)
    best = losses.groupby([trials["method"], trials["seed"]]).idxmin()
    winners = trials.loc[best].set_index(["method", "seed"])
    assert len(points) == 8
    assert points["loss"].to_dict() == pytest.approx(
        winners["test_abstention_loss"].to_dict(), abs=1e-6
    )
    assert Path("made/capacity/capacity.png").is_file()
