"""The guides on a user's own table, text and images."""

import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.docs.following import ROOT, follow


@pytest.mark.slow
def test_the_images_tutorial(cli, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    small = "--data.encoder resnet18.a1_in1k --data.size 48 --data.folds 2 --trainer.max_epochs 3"
    follow("images.md", cli, small)
    expected = pd.read_csv("decisions.csv", dtype=str, na_filter=False)
    said = runpy.run_path("image_caller.py")["decide"]("digits.onnx", "inbox/" + expected["file"])
    assert [x or "" for x in said] == list(expected["prediction"])
    assert {"0", "1", "2"} <= set(said)


@pytest.mark.slow
def test_the_tutorial_on_costs(cli):
    shutil.copytree(ROOT / "examples", "examples")
    _, promise, *_, forest, _ = follow("costs.md", cli)
    for printed, name in ((promise, "queue.csv"), (forest, "forest_queue.csv")):
        assert printed.startswith("Certificate 1: at most 15% of the samples of 'bad'")
        queue = pd.read_csv(name)
        assert list(queue["loan"]) == list(range(900, 1000))
        assert set(queue["prediction"].fillna("")) == {"", "good", "bad"}
    assert pd.read_csv("twenty.csv")["abstain"].sum() == 20


def test_the_page_on_text(cli):
    _, decisions, _ = follow("text.md", cli, "--trainer.max_epochs 2 --data.folds 2")
    assert decisions.splitlines()[1].startswith("card,false,")
    assert decisions.splitlines()[2].startswith(",true,")
    assert "of the wording of message is new" in decisions.splitlines()[2]
