"""A search in a report, and in W&B, whose overview holds the report's table."""

from pathlib import Path

import pytest

import abstain
from abstain.runs.search import read_search
from tests.conftest import result_of
from tests.tracking.recordings import recorded

SEARCH = "sweep --sweep_dir sweep --config vehicle --trainer.max_epochs 2 --workers 1"


def test_a_search_has_one_row_for_each_method_with_the_mean_of_its_winners(cli):
    cli(f"{SEARCH} method=chow,cao_gce seed=0..2 --search 4 --search_metric aurc").ok()
    choices = read_search(Path("sweep")).choices
    assert len({repr(choice.values) for choice in choices}) > 2
    table = abstain.report("sweep").set_index("method")
    assert list(table["seeds"]) == [3, 3]
    for method, mean in table["test_abstention_loss"].items():
        tested = [result_of(x.winner_run)["test"] for x in choices if x.method == method]
        assert mean == pytest.approx(sum(test["abstention_loss"] for test in tested) / 3)


@pytest.mark.slow
def test_wandb_gets_the_defaults_the_winner_and_a_table_of_all_trials(cli, wandb_on):
    ranges = "optimizer.lr=log:0.02..0.1 --search_metric aurc"
    err = cli(f"{SEARCH} --method chow {ranges} --search 4").ok().err
    assert "W&B failed" not in err
    (choice,) = read_search(Path("sweep")).choices
    assert choice.winner != choice.default
    for run in (choice.default_run, choice.winner_run):
        _, history, summary = recorded(run)
        assert [entry["epoch"] for entry in history if "epoch" in entry] == [1, 2]
        assert summary["test/aurc"] == result_of(run)["test"]["aurc"]
    _, (overview,), _ = recorded("sweep")
    assert overview["search/trials.nrows"] == 4
    assert overview["search/optimizer_lr_table.nrows"] == 4
