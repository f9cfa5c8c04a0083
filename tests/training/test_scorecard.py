"""The scorecard recipe: its answers follow from the printed coefficients, in an ordinary run."""

import io
import re
import shutil
from contextlib import chdir
from html import unescape
from pathlib import Path
from warnings import catch_warnings

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import log_softmax, softmax
from sklearn.linear_model import LogisticRegression

from abstain.cli.main import main
from abstain.runs.run import Run
from abstain.training.scorecard import cheapest_candidate
from tests.conftest import result_of
from tests.tables import customers

FIT = "fit --config scorecard --data.path past.csv --data.target label --wandb.enabled false"
QUICK = "--data.folds 2 --model.guard false"
PRICES = "review: 1\nmistake: 4\nmistakes: [{truth: '=risky', answer: NA, cost: 30}]\n"


def with_shops(rows, seed):
    """Add a category with so many values that it is encoded by its class rates."""
    table = customers(rows, seed)
    shop = np.arange(rows) % 210
    table["label"] = table["label"].mask(shop % 7 == 0, "007")
    return table.assign(shop=[f"shop {number}" for number in shop])


def new_rows():
    """Return rows with gaps, an unseen category and an amount far beyond the training rows'."""
    table = with_shops(300, seed=1)
    table.loc[:20, "region"] = "Atlantis"
    table.loc[40:50, "region"] = None
    table.loc[21:30, "amount"] = np.nan
    table.loc[31:35, "amount"] = -1e5
    return table


def printed_table(cli, run, first_heading):
    """Return the rows of one table of the report's page, with its header first."""
    cli(f"report {run}").ok()
    page = Path(run, "report/report.html").read_text(encoding="utf-8")
    for table in re.findall(r"<table>.*?</table>", page, re.DOTALL):
        lines = re.findall(r"<tr>.*?</tr>", table, re.DOTALL)
        rows = [list(map(unescape, re.findall(r"<t[hd]\b.*?>(.*?)</t", line))) for line in lines]
        if rows[1][0] == first_heading:
            return rows
    raise AssertionError(f"no table starts with {first_heading}")


def points_by_hand(cli, run, table):
    """Follow the report's instructions, and return each row's points by class."""
    header, *lines = printed_table(cli, run, "(start)")
    dates = table["joined"].dt
    date_parts = {
        "per unit of days since 1970": (table["joined"] - pd.Timestamp(0)).dt.days,
        "per unit of month (1 to 12)": dates.month,
        "per unit of day of the month": dates.day,
        "per unit of weekday (Monday is 0)": dates.day_of_week,
    }
    classes = [heading.removeprefix("Points for ") for heading in header[3:]]
    total = np.zeros((len(table), len(classes)))
    for column, applies, origin, *points in lines:
        if applies == "always":
            times = np.ones(len(table))
        elif applies == "if missing":
            times = table[column].isna()
        elif applies.startswith("if = "):
            value = applies.removeprefix("if = ").removesuffix(" or missing")
            times = (table[column] == value) | (table[column].isna() & ("missing" in applies))
        else:
            times = (date_parts.get(applies, table[column]) - float(origin)).fillna(0)
        total += np.outer(times, np.array(points, float))
    return pd.DataFrame(total, columns=classes).assign(**{"007": 0.0})[["007", *classes]]


def predicted(cli, model, table):
    table.to_csv("rows.csv", index=False)
    text = cli(f"predict {model} rows.csv --escape false").ok().out
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


@pytest.fixture(scope="module")
def fitted_once(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scorecard")
    with chdir(folder), catch_warnings():
        with_shops(1800, seed=0).to_csv("past.csv", index=False)
        Path("prices.yaml").write_text(PRICES)
        joint = "--method.candidates [acs,mcs] --trainer.max_epochs 2 --cost 0.35"
        assert main(f"{FIT} --data.folds 2 {joint} --run_dir joint".split()) == 0
        assert main(f"{FIT} {QUICK} --costs prices.yaml --run_dir priced".split()) == 0
    return folder


@pytest.fixture
def fitted(fitted_once, tmp_path):
    shutil.copytree(fitted_once, tmp_path, dirs_exist_ok=True)


def test_the_printed_coefficients_give_every_answer(fitted, cli):
    table = new_rows()
    points = points_by_hand(cli, "joint", table)
    decided = predicted(cli, "joint", table)
    answered = decided["abstain"] == "false"
    assert decided["prediction"][answered].nunique() == 3
    assert points.idxmax(axis=1)[answered].tolist() == decided["prediction"][answered].tolist()
    assert points.idxmax(axis=1).tolist() == decided["best_guess"].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("updated", [False, True])
def test_under_unequal_prices_it_gives_the_cheapest_answer(fitted, cli, updated):
    assert "logistic regression with the cheapest answer" in " ".join(result_of("priced")["notes"])
    run = "priced"
    if updated:
        with_shops(400, seed=2).to_csv("later.csv", index=False)
        cli("update priced later.csv --labels random --run_dir updated").ok()
        run = "updated"
    table = new_rows()
    points = points_by_hand(cli, run, table)
    classes = points.columns
    if updated:
        _, (_, *start), *ranges = printed_table(cli, run, "start")
        log_p = log_softmax(points, axis=1)
        points = np.array(start, float)
        for name, *slopes in ranges:
            upper, lower = map(float, name.split()[2::2])
            points = points - (upper - log_p.clip(lower, upper)) * np.array(slopes, float)
    mistakes = pd.DataFrame(4 - 4 * np.eye(3), classes, classes)
    mistakes.loc["=risky", "NA"] = 30
    expected = pd.DataFrame(softmax(points, axis=1), columns=classes) @ mistakes
    by_hand = expected.idxmin(axis=1).where(expected.min(axis=1) < 1, "")
    assert by_hand.nunique() >= 3
    assert by_hand.tolist() == predicted(cli, run, table)["prediction"].tolist()


@pytest.mark.slow
def test_it_is_an_ordinary_run(fitted, cli):
    table = new_rows()
    decided = predicted(cli, "joint", table)
    assert (decided["abstain"][31:36] == "true").all()  # the guard
    cli("export joint").ok()
    (graph,) = Path("joint/export").glob("*.onnx")
    assert predicted(cli, graph, table)["prediction"].equals(decided["prediction"])
    assert "amount" in cli("predict joint rows.csv --reasons").ok().out
    cli("certify joint --max_error 0.3").ok()
    with_shops(400, seed=2).to_csv("later.csv", index=False)
    cli("update joint later.csv --labels random --run_dir updated").ok()
    assert points_by_hand(cli, "updated", table).equals(points_by_hand(cli, "joint", table))
    assert predicted(cli, "updated", table)["best_guess"].equals(decided["best_guess"])


def plane(rows, reversed_side):
    """Return a linear problem. With `reversed_side`, its rule is reversed where z > 0.5."""
    random = np.random.default_rng(0)
    x, z = random.normal(size=(2, rows))
    logit = 4 * x * np.where(reversed_side & (z > 0.5), -1, 1)
    label = np.where(random.logistic(size=rows) < logit, "yes", "no")
    return pd.DataFrame({"x": 100 + 50 * x, "z": z, "label": label})


def test_a_rejector_is_chosen_where_a_threshold_cannot_find_the_mistakes(cli):
    plane(1000, reversed_side=True).to_csv("past.csv", index=False)
    cli(f"{FIT} {QUICK} --cost 0.2 --trainer.max_epochs 5 --run_dir run").ok()
    result = result_of("run")
    assert "with a threshold" not in result["choices"][0]
    assert result["test"]["abstention_loss"] < 0.16  # no threshold gets much below the cost, 0.2


def test_a_threshold_alone_is_logistic_regression(cli):
    table = plane(1000, reversed_side=False)
    table.to_csv("past.csv", index=False)
    cli(f"{FIT} {QUICK} --cost 0.6 --method.candidates [threshold] --run_dir run").ok()
    learnt = table.iloc[Run(Path("run")).outputs("val").index]
    peer = LogisticRegression(C=100, max_iter=1000).fit(learnt[["x", "z"]], learnt["label"])
    lines = {line[0]: float(line[3]) for line in printed_table(cli, "run", "(start)")[1:]}
    assert lines["x"] == pytest.approx(peer.coef_[0, 0], rel=0.1)
    assert abs(lines["z"] - peer.coef_[0, 1]) < 0.05


def test_a_gain_within_the_noise_leaves_the_threshold():
    threshold = torch.tensor([1.0] * 20 + [0.0] * 80)
    lucky = torch.tensor([0.0] * 81 + [1.0] * 19)
    better = torch.tensor([1.0] * 15 + [0.0] * 85)
    assert cheapest_candidate({"threshold": threshold, "mcs": lucky}) == "threshold"
    assert cheapest_candidate({"threshold": threshold, "mcs": lucky, "acs": better}) == "acs"


@pytest.mark.parametrize(
    ("flags", "phrase"),
    [
        ("--cost 0.1 --method mcs", "--method.candidates"),
        ("--cost 0.1 --method.candidates [mc]", "mcs"),
        ("--cost 0.6 --method.candidates [acs]", "below 0.5"),
        ("--cost 0.1 --model.backbone mlp", "is linear"),
        ("--cost 0.1 --model.trees 5", "--model.trees"),
        ("--cost 0.1 --data.folds 1", "--data.folds 2"),
        ("--cost 0.1 --data.types {region:text}", "free text"),
    ],
)
def test_what_would_break_the_coefficients_is_refused(cli, flags, phrase):
    customers(100).to_csv("past.csv", index=False)
    words = [word.replace(":", ": ") for word in flags.split()]
    cli(FIT, *words).refused(phrase)
    assert not Path("runs").exists()
