"""The standings against sums by hand, the committed leaderboard, and a small copy of making it."""

import math
from argparse import Namespace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from abstain.sweeps.grid import read_grid
from reproduce import leaderboard
from reproduce.experiments import Experiment
from reproduce.pages import KEPT, RESULTS, with_tables
from reproduce.standings import standings, tables
from tests.conftest import ABSTAINING

LOSSES = {
    ("a", True, "best"): [0.10, 0.12, 0.11],
    ("a", True, "near"): [0.13, 0.10, 0.13],
    ("a", True, "poor"): [0.20, 0.23, 0.21],
    ("a", False, "best"): [0.30, 0.30, 0.30],
    ("a", False, "near"): [0.13, 0.14, 0.15],
    ("a", False, "poor"): [0.20, 0.23, 0.23],
    ("b", False, "best"): [0.30],
    ("b", False, "near"): [0.30],
    ("b", False, "poor"): [0.20],
}


def test_means_ranks_and_tests_of_the_standings():
    trials = pd.DataFrame(
        {"dataset": dataset, "method": method, "seed": seed, "test_abstention_loss": loss}
        | {"test_augrc": 1 - loss, "test_rejection_ratio": 0.0, "val_abstention_loss": 0.0}
        | {"test_aurc": loss, "cost": 0.4, "overlap": 0.25, "budget": "", "tuned": tuned}
        for (dataset, tuned, method), losses in LOSSES.items()
        for seed, loss in enumerate(losses)
    )
    board = standings(trials.sample(frac=1, random_state=0))
    gaps = np.subtract(LOSSES["a", True, "near"], LOSSES["a", True, "best"])
    t = gaps.mean() / math.sqrt(gaps.var(ddof=1) * (1 / 3 + 0.25))
    assert board["p_against_lowest"][4] == pytest.approx(2 * stats.t.sf(t, 2))
    assert board["p_against_lowest"][6:].isna().all()
    assert list(board["augrc_rank"]) == [1, 3, 2, 3, 2, 1, 1.5, 1.5, 3]
    assert tables(board)["leaderboard"].splitlines()[2:] == [
        "| `best` | 3.0 | 1.0 | 0 | 30.00 | 11.00 | 30.00 |",
        "| `near` | 1.0 | 2.0 | 0 | 14.00 | 12.00 | 30.00 |",
        "| `poor` | 2.0 | 3.0 | 1 | 22.00 | 21.33 | 20.00 |",
    ]


def test_the_docs_show_the_committed_trials():
    board = standings(pd.read_csv(KEPT / leaderboard.TRIALS))
    pd.testing.assert_frame_equal(board, pd.read_csv(KEPT / leaderboard.BOARD), check_dtype=False)
    assert RESULTS.read_text(encoding="utf-8") == with_tables(RESULTS, tables(board))


@pytest.mark.parametrize("sweep", ["tables", "cifar", "cifar_reduced"])
def test_every_method_takes_part(sweep):
    points, _ = read_grid([f"leaderboard_{sweep}"], {}, {})
    assert {point.flags["method"] for point in points} == set(ABSTAINING)


def test_the_committed_trials_are_those_of_the_configs():
    """If this fails, a config has changed, and `make leaderboard` is due."""
    committed = pd.read_csv(KEPT / leaderboard.TRIALS)
    expected = [
        trial.name
        for sweep in ("leaderboard_tables", "leaderboard_cifar_reduced")
        for trial in Experiment("", "", sweep, Path(), {"seed": ["0"]}).trials
    ]
    assert sorted(committed.query("seed == 0 and not tuned")["trial"]) == sorted(expected)


def test_a_trial_has_the_same_figures_on_the_leaderboard_as_in_the_papers_tables():
    board = pd.read_csv(KEPT / leaderboard.BOARD).query("not tuned")
    both = board.merge(pd.read_csv(KEPT / "table.csv"), on=["dataset", "cost", "method"])
    assert len(both) >= 21
    assert list(both["test_abstention_loss_x"]) == pytest.approx(
        list(both["test_abstention_loss_y"]), abs=1e-7
    )


@pytest.mark.slow
def test_training_again_gives_the_committed_figures_but_for_rounding(cli):
    cli("sweep --config vehicle --method cost_sensitive seed=0..9 --workers 1 --sweep_dir s").ok()
    defaults = pd.read_csv(KEPT / leaderboard.TRIALS).query("not tuned")
    both = pd.read_csv("s/results.csv").merge(defaults, on="trial")
    ours, committed = both["test_abstention_loss_x"], both["test_abstention_loss_y"]
    assert len(both) == 10
    assert ours.mean() == pytest.approx(committed.mean(), abs=0.006)
    assert ours.corr(committed) > 0.5  # each seed has a split of its own


@pytest.mark.slow
def test_a_users_method_is_ranked_beside_trials_that_are_not_trained_again(monkeypatch, capsys):
    """With two methods on one table in the field's place, so that it takes seconds."""
    Path("field.yaml").write_text(
        "grid: {config: vehicle, method: [ce, chow], seed: 0..1, trainer.max_epochs: 2}\n"
    )
    Path("mine.py").write_text(
        "from abstain import AdditiveCS\n\nclass Mine(AdditiveCS):\n    pass\n"
    )
    monkeypatch.setattr(
        leaderboard,
        "choose_experiments",
        lambda name, makes, folder, small: [Experiment("all", "", "field.yaml", folder / "tables")],
    )
    monkeypatch.setattr(leaderboard, "KEPT", Path("first/board"))
    leaderboard.main(Namespace(folder=Path("first"), method="", small=True))
    leaderboard.main(Namespace(folder=Path("clone"), method="mine.Mine", small=True))

    assert not Path("clone/tables").exists()
    field = pd.read_csv(Path("first/board", leaderboard.TRIALS))
    both = pd.read_csv(Path("clone/with_yours", leaderboard.TRIALS))
    own = both["method"] == "mine.Mine"
    pd.testing.assert_frame_equal(both[~own].reset_index(drop=True), field)
    (results,) = Path("clone").glob("mine*/*/results.csv")
    trained = pd.read_csv(results).sort_values("seed")
    for tuned, rows in ((False, "setting == 0"), (True, "chosen")):
        ranked = both[own & (both["tuned"] == tuned)]["test_abstention_loss"]
        assert list(ranked) == pytest.approx(list(trained.query(rows)["test_abstention_loss"]))
    assert "| `mine.Mine` |" in capsys.readouterr().out
