"""A column of amounts is read as it was in training, also where it is no feature."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import abstain
from abstain.tables.delimited import Hints

COSTS = abstain.Costs(100, 250, [{"truth": "bad", "answer": "good", "cost": {"column": "amount"}}])
DATA = {"data.path": "past.tsv", "data.target": "label"}
RUNS = {
    "scores": {"data.scores": "p_bad"},
    "table": {"data.drop": "amount", "data.folds": 1, "trainer.max_epochs": 1},
}
pytestmark = pytest.mark.filterwarnings("ignore::abstain.runtime.errors.AbstainWarning")


def european(amount):
    return f"{amount:,.2f}".translate(str.maketrans(",.", ".,"))


def fit(config, write=european, write_score=str):
    random = np.random.default_rng(0)
    chances = random.random(200)
    table = {
        "amount": map(write, random.uniform(200, 9000, 200)),
        "p_bad": map(write_score, chances),
        "label": np.where(random.random(200) < chances, "bad", "good"),
    }
    pd.DataFrame(table).to_csv("past.tsv", sep="\t", index=False)
    return abstain.fit(config, costs=COSTS, run_dir="run", overrides=DATA | RUNS[config])


def amount_read(model, cell):
    Path("new.tsv").write_text(f"Amount\tp_bad\n{cell}\t0.1\n")
    (batch,) = model.reader(Hints()).batches("new.tsv")
    return batch.amounts.item()


@pytest.mark.parametrize("config", RUNS)
def test_a_point_stays_a_thousands_separator(config):
    fit(config)
    assert amount_read(abstain.load("run"), "8.500") == 8500


@pytest.mark.parametrize(
    ("write", "cell"), [("{:,.2f}".format, "8,500"), ("{:.0f} EUR".format, "8500 EUR")]
)
def test_other_spellings_are_kept(write, cell):
    assert amount_read(fit("scores", write).model, cell) == 8500


def test_the_scores_decide_a_mark_that_the_amounts_leave_open():
    run = fit("scores", lambda amount: european(amount)[:-3], european)
    assert amount_read(run.model, "8.500") == 8500


def test_a_mark_that_training_never_showed_is_asked_for():
    with pytest.raises(ValueError, match="a fraction or in the thousands"):
        amount_read(fit("scores", "{:.0f}".format).model, "8.500")


@pytest.mark.slow
def test_an_onnx_file_keeps_the_spelling_too():
    exported = abstain.load(abstain.export(fit("scores"), "model.onnx"))
    assert amount_read(exported, "8.500") == 8500
