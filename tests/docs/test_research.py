"""The guides on sweeps and reports."""

import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from tests.docs.following import follow


@pytest.mark.slow
def test_the_walk_through_for_research(cli):
    smaller = [("--search 20 seed=0..9", "--search 2 seed=0,1"), ("max_epochs 50", "max_epochs 2")]
    _, report, checked, _ = follow("research.md", cli, smaller=smaller)
    assert checked.startswith("Squared at cost 0.2: calibrated")
    trials = pd.read_csv("runs/main/results.csv").sort_values("setting", kind="stable")
    losses = trials["val_abstention_loss"].round(10)
    winners = trials.loc[losses.groupby([trials[x] for x in ("config", "method", "seed")]).idxmin()]
    means = winners.groupby(["config", "method"])["test_abstention_loss"].mean()
    figures = [f"{100 * mean:.2f}" for mean in means]
    assert len(figures) == 9
    assert all(figure in report for figure in figures)

    if not shutil.which("pdflatex"):
        pytest.skip("needs pdflatex")
    subprocess.run(
        ["pdflatex", "-halt-on-error", "main"], cwd="paper", stdin=subprocess.DEVNULL, check=True
    )
    assert "Overfull" not in Path("paper/main.log").read_text(errors="replace")
    printed = subprocess.check_output(["pdftotext", "-layout", "paper/main.pdf", "-"], text=True)
    assert all(text in printed for text in (*figures, "Figure 1", "Table 2", "method.gap"))


@pytest.mark.parametrize(
    ("page", "printed"), [("configuration.md", "class_path: chow"), ("data.md", "train: false")]
)
def test_the_example_configs_resolve(cli, page, printed):
    assert printed in follow(page, cli)[0]


def test_the_sweeps_page(cli):
    _, report, listing = follow("sweeps.md", cli)
    assert "12 finished" in report
    assert len(listing.splitlines()) == 45
