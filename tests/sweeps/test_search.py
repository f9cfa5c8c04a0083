"""A search: what it tries, how it chooses, what it keeps, and how it goes on."""

import math
import os
import signal
from itertools import islice
from pathlib import Path

import pandas as pd
import pytest

import abstain
from abstain.config.layers import read_yaml
from abstain.runs.ranges import Choices, Range
from abstain.runs.search import read_search
from abstain.runs.sweep_folder import SweepFolder
from abstain.sweeps.grid import parse_axes, read_grid
from abstain.sweeps.inspection import Inspector
from abstain.sweeps.search import space
from abstain.sweeps.search.sampling import proposals
from abstain.sweeps.search.variants import Variants
from abstain.sweeps.trials import make_trials
from tests.conftest import assert_same_numbers, result_of
from tests.sweeps.helpers import OWN_LOSSES, finished, processes_here, results, start, until

SEARCH = "sweep --sweep_dir sweep --config vehicle --trainer.max_epochs 2 --workers 1"
VEHICLE = Path(abstain.__file__).parent / "data" / "tables" / "vehicle.csv"
OWN = """
from pathlib import Path

from abstain import Surrogate, margin


class Loss(Surrogate):
    def __init__(self, cost: float, gamma: float = 1.0, power: int = 2):
        super().__init__(cost)
        self.gamma = gamma
        self.power = power

    def forward(self, scores, rejector, target):
        if len(target) == 128 and self.power == 3 and Path("fail").exists():
            raise ValueError("my own mistake")
        predicting = (self.gamma - margin(scores, target) + rejector).relu() ** self.power
        return predicting + self.cost * (self.gamma - 3 * rejector).relu() ** self.power
"""


def choices(folder="sweep"):
    return {(x.method, x.seed): x for x in read_search(Path(folder)).choices}


def tried(folder):
    """Each trial's settings and validation figures, and whether it was chosen."""
    rows = results(folder)
    wanted = [key for key in rows[0] if key.startswith(("val_", "optimizer.", "method"))]
    return sorted([row[key] for key in ("seed", "setting", "chosen", *wanted)] for row in rows)


def test_each_seed_keeps_the_setting_that_a_plain_sweep_finds_best(cli):
    Path("own.py").write_text(OWN)
    shared = "seed=0,1 --trainer.precision 64-true"
    ranges = "method.gamma=0..5 optimizer.lr=log:1e-3..1e-1"
    cli(f"{SEARCH} method=own.Loss,chow {ranges} {shared} --search 4 --search_metric aurc").ok()
    search = read_search(Path("sweep"))
    assert (search.budget, search.sampler, search.metric) == (4, "quasi_random", "aurc")
    assert {choice.method: list(choice.space) for choice in search.choices} == {
        "own.Loss": ["method.gamma", "optimizer.lr"],
        "chow": ["optimizer.lr"],
    }
    table = pd.read_csv("sweep/results.csv")
    assert list(table.groupby(["method", "seed"])["optimizer.lr"].nunique()) == [4] * 4
    assert set(table.query("setting == 0")["optimizer.lr"]) == {0.01}
    assert (table["method.gamma"].dropna() % 1 > 0).any()

    # The same settings as a plain sweep, which keeps every run.
    own = table.query("method == 'own.Loss' and seed == 0")
    grids = [
        f"  - {{config: vehicle, method: own.Loss, method.gamma: {gamma}, optimizer.lr: {rate}}}\n"
        for gamma, rate in zip(own["method.gamma"], own["optimizer.lr"], strict=True)
    ]
    Path("all.yaml").write_text("grid:\n" + "".join(grids))
    cli(f"sweep --config all.yaml {shared} --trainer.max_epochs 2 --sweep_dir all --workers 1").ok()
    for seed, rows in pd.read_csv("all/results.csv").groupby("seed"):
        best = rows.loc[rows["val_aurc"].idxmin()]
        choice = choices()["own.Loss", seed]
        assert choice.winner_run.name == best["trial"]
        assert choice.values == {key: best[key] for key in ("method.gamma", "optimizer.lr")}
        assert choice.score == pytest.approx(best["val_aurc"])
        assert result_of(choice.winner_run)["test"]["aurc"] == pytest.approx(best["test_aurc"])
        curves = [pd.read_csv(f"{x}/{best['trial']}/metrics.csv") for x in ("sweep", "all")]
        pd.testing.assert_frame_equal(*curves)

    kept = {run.name for x in search.choices for run in (x.default_run, x.winner_run)}
    assert len(kept) > 4
    assert {path.parents[1].name for path in Path("sweep").rglob("weights.*")} == kept
    assert not list(Path("sweep").rglob("*.ckpt"))
    assert set(table.dropna(subset="test_aurc")["trial"]) == kept
    winner = next(x.winner_run for x in search.choices if x.winner != x.default)
    cli(f"test {winner} --trust own").ok()
    cli(f"predict {winner} {VEHICLE} --trust own").ok()


@pytest.mark.slow
def test_the_test_labels_change_no_choice(cli):
    rows = pd.read_csv(VEHICLE).sample(frac=1, random_state=0)
    rows[:300].to_csv("train.csv", index=False)
    test = rows[300:500]
    test.to_csv("true.csv", index=False)
    test.assign(**{"class": test["class"].to_numpy()[::-1]}).to_csv("false.csv", index=False)
    data = "--data table --data.path train.csv --data.target class --data.folds 1 --cost 0.3"
    for name in ("true", "false"):
        cli(
            f"sweep --config plain {data} --data.test_path {name}.csv --method chow --search 12 "
            f"--sampler tpe --trainer.max_epochs 2 --workers 1 --sweep_dir {name}"
        ).ok()
    assert len(tried("true")) == 12
    assert tried("true") == tried("false")
    true, false = (result_of(choices(x)["chow", 0].winner_run) for x in ("true", "false"))
    errors = [x["test"]["never_abstain"]["misclassification_error"] for x in (true, false)]
    assert errors[0] < errors[1] - 0.1


@pytest.mark.slow
def test_a_search_that_is_killed_and_repeated_chooses_the_same(cli):
    Path("own.py").write_text(OWN_LOSSES)
    command = f"{SEARCH} --method own.Slow seed=0,1 --search 13 --sampler tpe"
    process = start(command)
    until(lambda: list(Path("sweep").glob("scores/*")), process)  # the first round is ending
    Path("hold").touch()
    until(lambda: list(Path().glob("held-*")), process)  # and the second is training
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    Path("hold").unlink()
    until(lambda: not processes_here())
    assert choices()["own.Slow", 0].winner is None

    assert "20 finished, 0 to run" in cli(command).ok().err
    cli(f"{command} --sweep_dir whole").ok()
    assert tried("sweep") == tried("whole")
    for key, choice in choices().items():
        assert_same_numbers(choice.winner_run, choices("whole")[key].winner_run)


def test_the_first_seeds_choose_for_all_and_a_search_can_grow(cli):
    command = f"{SEARCH} --method chow --search_seeds 2 --search_metric aurc"
    command += " optimizer.lr=log:0.02..0.1"
    assert "test rows for other seeds" in cli(f"{command} seed=0..2 --search 3").ok().err
    before = finished()
    cli(f"{command} seed=0..2 --search 2").refused("can only be raised")
    cli(f"{command} seed=0..2 --search 3 --sampler tpe").refused("--sampler quasi_random")
    cli(f"{command} seed=2,1,0 --search 3").refused("seed=0,1")
    cli(f"{command} seed=0..2 --search 3 method.x=1..2").refused("method.x")
    cli(f"{command} seed=0..2 --search 3 optimizer.eps=0.1,0.2").refused("is searched with")
    cli(SEARCH).refused("holds a search")
    cli("sweep --extend sweep --trainer.max_epochs 4").refused("holds a search")

    cli(f"{command} seed=0..3 --search 5").ok()
    assert before.items() < finished().items()
    table = pd.read_csv("sweep/results.csv")
    means = table.query("seed < 2").groupby("setting")["val_aurc"].mean()
    assert len(means) == 5
    assert means.idxmin() > 0
    chosen = table.query("chosen")
    assert list(chosen["setting"]) == [means.idxmin()] * 4
    assert chosen["test_aurc"].notna().all()
    assert set(table.query("seed == 3")["setting"]) == {0, means.idxmin()}
    assert (
        "other seeds"
        not in cli(f"{command} seed=0..2 --search 3 --data.seed 0 --sweep_dir one --dry_run")
        .ok()
        .err
    )


@pytest.mark.parametrize("stack", ["true", "false"])
def test_a_diverged_setting_loses_for_good_and_a_failed_one_is_retried(cli, stack):
    Path("own.py").write_text(OWN)
    Path("fail").touch()
    ranges = "optimizer.lr=0.01,1e30 method.power=2..3"
    err = cli(f"{SEARCH} --method own.Loss {ranges} --search 5 --stack {stack}").ok().err
    assert "4 for own.Loss on vehicle" in err
    assert "2 trials failed" in err
    statuses = {(row["optimizer.lr"], row["method.power"]): row["status"] for row in results()}
    assert statuses == {
        ("0.01", "2"): "finished",
        ("1e+30", "2"): "diverged",
        ("0.01", "3"): "failed",
        ("1e+30", "3"): "failed",
    }
    assert choices()["own.Loss", 0].values == {"optimizer.lr": 0.01, "method.power": 2}

    Path("fail").unlink()
    assert "2 finished, 2 to run" in cli("sweep --sweep_dir sweep --workers 1").ok().err
    assert choices()["own.Loss", 0].tried == 2
    assert len(list(Path("sweep").glob("vehicle-*"))) <= 2


def test_a_search_from_python_with_a_live_loss_and_its_rerun():
    class Mine(abstain.CaoGCE):
        pass

    grid = {"method.power": "0.2..0.9", "seed": [0]}
    options = {"search": 3, "builtin_ranges": False, "overrides": {"trainer.max_epochs": 1}}
    done = abstain.sweep("vehicle", grid, method=Mine, **options)
    assert done.folder.name == "search-vehicle"
    assert done.results["method.power"].between(0.2, 0.9).all()
    assert done.results["method.power"].nunique() == 3
    assert "optimizer.lr" not in done.results
    (winner,) = done.results.query("chosen").itertuples()
    assert winner.val_abstention_loss == done.results["val_abstention_loss"].min()

    before = tried(done.folder)
    abstain.sweep("vehicle", grid, method=Mine, rerun={"seed": 0}, **options)
    assert len(list(done.folder.glob("set_aside/*"))) == 3
    assert tried(done.folder) == before


def test_a_sweep_file_gives_each_method_its_ranges_and_a_flag_fixes_a_key(cli):
    Path("own.yaml").write_text(
        "grid:\n"
        "  - {config: vehicle, method: mao_single, method.alpha: 7..8}\n"
        "  - {config: vehicle, method: [selectivenet, chow], optimizer.lr: 0.5}\n"
    )
    outcome = cli("sweep --config own.yaml --search 3 --dry_run").ok()
    assert outcome.err.splitlines()[1:4] == [
        "  mao_single: method.alpha=7..8 optimizer.lr=log:0.0001..0.1",
        "  selectivenet: method.coverage=0.5..1",
        "  chow: the defaults alone",
    ]
    assert len(outcome.out.splitlines()) == 7
    assert not Path("runs").exists()


def test_every_builtin_range_suits_its_method():
    for method in read_yaml(Path(space.__file__).with_name("spaces.yaml")):
        flags = {"method": method, "data.name": "yeast"}
        if method.startswith("defer_"):
            flags["expert.classes"] = "CYT"
        (default,) = make_trials(read_grid(["vehicle"], {}, flags)[0])
        ranges = space.builtin_space(default.config, ["optimizer.lr"])
        if method == "gamblers":  # whose payoff must be below yeast's 10 classes
            ranges["method.payoff"] = Range(ranges["method.payoff"].low, 9.9, log=True)
        variants = Variants(default, Inspector(SweepFolder(Path("sweep"))))
        assert space.checked_space(ranges, variants) == ranges


def test_quasi_random_settings_cover_each_range_evenly():
    axes = parse_axes(["a=log:1e-4..1e4", "b=-4.0..4", "c=x,y"], searching=True)
    ranges = {"a": axes["a"][0], "b": axes["b"][0], "c": Choices(axes["c"])}
    drawn = pd.DataFrame(islice(proposals("quasi_random", ranges, []), 8))
    assert sorted(math.floor(math.log10(x)) for x in drawn["a"]) == list(range(-4, 4))
    assert sorted(map(math.floor, drawn["b"])) == list(range(-4, 4))
    assert list(drawn["c"].value_counts()) == [4, 4]


def test_tpe_moves_towards_the_best_scores():
    ranges = {"x": Range(0, 100)}
    history = [({"x": float(x)}, abs(x - 80)) for x in range(0, 100, 2)]
    drawn = pd.DataFrame(islice(proposals("tpe", ranges, history), 5))
    assert drawn["x"].between(65, 95).all()


@pytest.mark.parametrize(
    ("words", "phrase"),
    [
        ("--search 3 optimizer.lr=0.1..0.01", "is empty"),
        ("--search 3 method.floor=1..1", "is empty"),
        ("--search 3 optimizer.lr=log:0..0.1", "must lie above 0"),
        ("--search 3 optimizer.lr=log:-1..1", "must lie above 0"),
        ("--search 3 optimizer.lr=log:1e-4", "not a valid range"),
        ("--search 3 optimizer.lr=0.5,0.01..0.1", "beside other values"),
        ("--search 3 method=acs,chow method.gamma=0..5", "none of its grid's methods"),
        ("--search 3 optimizer.rl=0..1", "unknown key"),
        ("--search 3 method.soft_margin=0..2", "from 0 to 1"),
        ("--search 3 method.phi=hinge,square", "square"),
        ("--search 3 wandb.timeout=1..5", "does not affect results"),
        ("--search 3 cost=log:0.1..0.4", "cannot be searched"),
        ("--search 3 --builtin_ranges false", "nothing to search"),
        ("--search 3 --search_seeds 2", "only 1 seed"),
        ("--search 3 --search_metric test_aurc", "Did you mean aurc"),
        ("--search 3 --search_metric rejection_ratio", "abstains more or less"),
        ("--search 3 --search_metric coverage@0.05", "is in %"),
        ("--search 3 --search_metric excess_risk", "needs synthetic data"),
        ("--search 3 --search_metric system_error", "needs an expert"),
        ("--search 3 --sampler grid", "quasi_random"),
        ("--search 1", "at least 2"),
        ("--search 200000", "at most"),
        ("optimizer.lr=log:1e-4..1e-1", "--search 20"),
        ("--sampler tpe", "--search 20"),
    ],
)
def test_bad_input_gets_one_message_before_anything_trains(cli, words, phrase):
    cli(f"{SEARCH} {words}").refused(phrase)
    assert not Path("sweep").exists()
