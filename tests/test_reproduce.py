"""A small copy of `make reproduce`."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from scipy import stats

from abstain.data.public import cifar_files
from abstain.reports.entries import read_entries
from reproduce.images import VARIANTS, image_rows
from tests.sweeps.helpers import finished, table

ROOT = Path(__file__).parents[1]
PAPER = Path("made/paper")


def reproduce():
    nowhere = dict.fromkeys(("http_proxy", "https_proxy"), "http://127.0.0.1:9") | {"no_proxy": ""}
    done = subprocess.run(
        [sys.executable, "-m", "reproduce", "made", "--small"],
        env=os.environ | nowhere | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert done.stderr.startswith("This will take about")
    return done.stderr


def published_rows():
    return [row for row in table(PAPER / "table.csv") if row["published_abstention_loss"]]


@pytest.mark.slow
def test_it_makes_the_tables_without_cifar_and_the_rest_once_that_is_there(real_data):
    assert "Missing are Table 1 and Figures 2 to 4" in reproduce()
    assert sorted(path.stem for path in PAPER.glob("table?.tex")) == ["table2", "table3", "table4"]
    assert [row["seeds"] for row in published_rows()] == ["2"] * 18
    before = finished("made/tables")

    real_data(cifar_files.BINARY, cifar_files.PYTHON)
    assert "Missing" not in reproduce()
    assert finished("made/tables") == before
    rows = [row for row in table(PAPER / "table1.csv") if row["published_abstention_loss"]]
    assert [row["variant"] for row in rows if row["method"] == "mcs"] == list(VARIANTS)
    assert len(rows) == 11
    assert "reduced budget" in (PAPER / "table1.tex").read_text()
    for number in (2, 3, 4):
        assert (PAPER / f"figure{number}.png").stat().st_size > 20_000


def test_intervals_over_the_test_images_are_scipys(cli):
    cli("sweep --config synthetic method=chow,acs --trainer.max_epochs 5 --sweep_dir s").ok()
    entries = read_entries(Path("s"))
    rows, losses = {row.method: row for row in image_rows(entries)}, {}
    for entry in entries:
        saved = load_file(entry.run.folder / "outputs/test.safetensors")
        wrong = saved["scores"].argmax(1) != saved["target"]
        losses[entry.result["method"]] = np.where(saved["acceptance"] > 0, wrong, 0.2)
    paired = stats.ttest_rel(losses["acs"], losses["chow"])
    gap = rows["acs"].less(rows["chow"])
    assert (gap.mean - gap.half, gap.mean + gap.half) == pytest.approx(paired.confidence_interval())
    assert gap.p == pytest.approx(paired.pvalue)
