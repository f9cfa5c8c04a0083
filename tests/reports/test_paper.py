"""Tables and figures that go into a paper."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import abstain
from abstain.reports.tables.latex import to_latex
from abstain.reports.tables.table import Line, ResultTable
from tests.conftest import result_of

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
COLUMNS = "--columns abstention_loss,aurc,augrc,error@50"


@pytest.fixture(scope="module")
def made():
    return []


@pytest.fixture
def sweeps(cli, made):
    """Two sweeps, which share one trial."""
    if not made:
        common = "sweep --config vehicle --trainer.max_epochs 8"
        cli(f"{common} method=mcs,chow seed=0..2 cost=0.2,0.3 --sweep_dir a").ok()
        cli(f"{common} method=acs,chow seed=2,3 --sweep_dir b").ok()
        made.append(Path.cwd())
    return [made[0] / name for name in "ab"]


def compiled(*inputs):
    body = "".join(rf"\input{{{each}}}" for each in inputs)
    Path("paper/paper.tex").write_text(
        rf"\documentclass[twocolumn]{{article}}\usepackage{{booktabs,graphicx}}"
        rf"\begin{{document}}{body}\end{{document}}"
    )
    subprocess.run(
        ["pdflatex", "-halt-on-error", "paper"], cwd="paper", stdin=subprocess.DEVNULL, check=True
    )
    assert not re.search(
        "Overfull|Float too large", Path("paper/paper.log").read_text(errors="replace")
    )
    return subprocess.check_output(["pdftotext", "-layout", "paper/paper.pdf", "-"], text=True)


def test_merged_sweeps_with_chosen_columns_names_and_order(cli, sweeps):
    flags = f"{COLUMNS} --names chow=Soft_max --order acs,Soft_max --spread std --output paper"
    cli("report", *sweeps, *flags.split()).ok()
    table = pd.read_csv("paper/table.csv").query("cost == 0.2")
    assert list(zip(table["name"], table["seeds"], strict=True)) == [
        ("acs", 2),
        ("Soft_max", 4),
        ("mcs", 3),
    ]

    halves = []
    for folder in sweeps[0].glob("*mcs-c0.2*"):
        test = abstain.open_run(folder).outputs["test"].sort_values("score", ascending=False)
        wrong = (test["best_guess"] != test["target"]).to_numpy(float)
        halves.append((wrong[:84].sum() + wrong[84] / 2) / 84.5)
    areas = [result_of(folder)["test"]["augrc"] for folder in sweeps[0].glob("*mcs-c0.2*")]
    line = next(x for x in Path("paper/table.tex").read_text().splitlines() if x.startswith("mcs"))
    for values in (halves, areas):
        assert rf"{100 * np.mean(values):.2f} $\pm$ {100 * np.std(values, ddof=1):.2f}" in line
    for column in ("abstention_loss", "aurc", "error@50"):
        assert (
            rf"\textbf{{{100 * table[f'test_{column}'].min():.2f}"
            in Path("paper/table.tex").read_text()
        )
    same = abstain.report(sweeps, columns=["error@50"], order=["acs", "chow"], output="python")
    assert list(same.query("cost == 0.2")["test_error@50"]) == pytest.approx(
        list(table["test_error@50"])
    )


def test_each_figure_has_the_numbers_behind_it(sweeps):
    table = abstain.report(sweeps[0], output="paper").set_index(["method", "cost"])
    cost = pd.read_csv("paper/vehicle-cost.csv").query("quantity == 'L0-1-c, %'")
    assert len(cost) == 4
    for line, _, c, value, low, _ in cost.itertuples(index=False):
        row = table.loc[line, c]
        assert (value, value - low) == pytest.approx(
            100 * row[["test_abstention_loss", "test_abstention_loss_ci95"]]
        )
    ends = pd.read_csv("paper/vehicle-risk-coverage.csv").query("`coverage, %` == 100")
    assert list(ends["value"]) == pytest.approx(
        list(100 * table.xs(0.2, level=1)["never_abstain_abstention_loss"])
    )
    at_end = [
        result_of(x)["test"]["never_abstain"]["abstention_loss"]
        for x in sweeps[0].glob("*mcs-c0.2*")
    ]
    half_width = 100 * stats.t.ppf(0.975, 2) * np.std(at_end, ddof=1) * np.sqrt(1 / 3 + 169 / 677)
    assert ends["high"].iloc[0] - ends["value"].iloc[0] == pytest.approx(half_width)
    last = pd.read_csv("paper/vehicle-dynamics.csv").query("line == 'mcs' and epoch == 8")
    histories = [abstain.open_run(each).history.loc[8] for each in sweeps[0].glob("*mcs-c0.2*")]
    assert last["value"].iloc[0] == pytest.approx(
        pd.DataFrame(histories)["train_surrogate_loss"].mean()
    )


@pytest.mark.slow
@needs_latex
@pytest.mark.parametrize(
    ("flags", "kind"),
    [("--published", "table*"), ("--columns aurc,error@90", "table"), (COLUMNS, "table*")],
)
def test_it_goes_into_two_columns_unedited(cli, sweeps, flags, kind):
    cli(f"report {flags} --output paper", sweeps[0]).ok()
    assert rf"\begin{{{kind}}}" in Path("paper/table.tex").read_text()
    text = " ".join(compiled("table").split()).replace("- ", "")
    assert "mean over 3 seeds" in text
    assert "paired t-test" in text
    compiled("figures")
    for pdf in Path("paper").glob("vehicle-*.pdf"):
        assert "Page size:       234 x" in subprocess.check_output(["pdfinfo", pdf], text=True)
        assert len(subprocess.check_output(["pdfimages", "-list", pdf]).splitlines()) == 2


@pytest.mark.slow
@needs_latex
def test_long_names_and_many_rows_stay_on_the_page():
    Path("paper").mkdir()
    for label in ("M" * 6, "mcs optimizer.lr=0.01", "a method with a very long name " * 5):
        for columns in (1, 3, 5):
            lines = [
                Line([f"{label} {n}", *["10.00 ± 10.00†"] * columns], ["x"]) for n in range(60)
            ]
            table = ResultTable(["method", *"x" * columns], [("title " * 12, lines)], ["caption"])
            Path("paper/table.tex").write_text(to_latex(table))
            assert compiled("table").count("10.00") == 120 * columns


def test_label_noise_sets_the_problem_and_the_splits_seed_is_a_seed(cli):
    grid = "data.label_noise=0,0.2 data.seed=0,1"
    cli(f"sweep --config vehicle {grid} --trainer.max_epochs 1 --sweep_dir s").ok()
    table = abstain.report("s")
    assert list(zip(table["dataset"], table["seeds"], strict=True)) == [
        ("vehicle", 2),
        ("vehicle with 20% label noise", 2),
    ]


def test_bad_options_are_named(cli, sweeps):
    for flags, phrase in (
        ("--columns augcr", "Did you mean augrc"),
        ("--columns coverage@0.05", "Write coverage@5 for 5%"),
        ("--columns coverage@100", "below 100"),
        ("--against chw", "Did you mean chow"),
        ("--against chow --columns rejection_ratio", "--columns"),
        ("--columns error@0.9", "in %"),
        ("--names chw=Chow", "Did you mean chow"),
        ("--names chow", "METHOD=NAME"),
        ("--order ours", "unknown method 'ours'"),
        ("--spread sem", "ci95 or std"),
    ):
        cli(f"report {flags} --output paper", sweeps[0]).refused(phrase)
    assert not Path("paper").exists()


@pytest.mark.parametrize("key", ["seed", "data.seed"])
def test_two_versions_of_a_loss_are_not_merged(cli, key):
    for seed in (0, 1):
        Path("own.py").write_text(f"import abstain\nclass Mine(abstain.Chow): version = {seed}")
        flags = f"--trainer.max_epochs 1 --{key} {seed} --run_dir {seed}"
        cli(f"fit --config vehicle --method own.Mine {flags}").ok()
    cli("report 0 1").refused("other source files")
