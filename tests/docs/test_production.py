"""The guides on deploying a model."""

import re
import runpy
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests

import abstain
from tests.docs.following import ROOT, follow
from tests.tables import QUICK, fit_command


@pytest.mark.slow
def test_the_tutorial_and_deployment(cli, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path.cwd())
    _, decisions, report = follow("tutorial.md", cli, "--trainer.max_epochs 4 --data.folds 2")
    assert len(decisions.splitlines()) == 70
    assert "malignant" in report
    assert 0 < float(capsys.readouterr().out) < 0.3
    granted, refused, *_ = follow("deployment.md", cli)
    assert granted.startswith("Certificate 1: at most 8% of the answers are wrong")
    assert refused.startswith("Certificate: none")
    said = runpy.run_path("caller.py")["decide"]("biopsies.onnx", pd.read_csv("new.csv"))
    assert [x or "" for x in said] == list(pd.read_csv("certified.csv")["prediction"].fillna(""))

    rows = pd.read_csv("new.csv")
    with subprocess.Popen([sys.executable, "service.py", "0"], stdout=subprocess.PIPE) as service:
        try:
            address = f"http://127.0.0.1:{int(service.stdout.readline())}"

            def post(some):
                return requests.post(address, some.to_json(orient="records"), timeout=60)

            with ThreadPoolExecutor(4) as pool:
                replies = list(pool.map(post, (rows[n : n + 1] for n in range(len(rows)))))
            assert [each.json()[0]["prediction"] for each in replies] == said
            assert "lacks" in post(rows.iloc[:1, :2]).json()["error"]
        finally:
            service.terminate()

    follow("monitoring.md", cli)
    assert "times the largest seen" in capsys.readouterr().out
    drifted = cli("monitor runs/biopsies changed.csv")
    assert drifted.status == 1
    assert re.search("mean area, median.*ALARM", drifted.out)


@pytest.mark.slow
def test_the_pages_on_the_lenders_run(cli, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path.cwd())
    shutil.copytree(ROOT / "examples", "examples")
    printed = follow("queue.md", cli, QUICK)
    _, first, _, january, _, february, update, second, _, tested = printed
    assert all(x.startswith("Certificate 1: at most 25%") for x in (first, second))
    assert all("no alarm" in x for x in (january, february))
    assert "with 95% confidence from" in update
    assert "the promise of certificate 1" in tested
    unfinished = pd.read_excel("february.xlsx")
    assert 0.4 < unfinished["class"].isna().mean() < 0.6
    assert unfinished["decided_by"].str.startswith("loans ").all()
    assert pd.read_excel("march.xlsx")["decided_by"].str.startswith("loans-2 ").all()

    follow("reasons.md", cli)
    reasons = capsys.readouterr().out
    assert len(re.findall("(Sent to review|Answered).*Towards", reasons)) == 3
    of_reviews, of_audit = follow("labels.md", cli)
    assert of_reviews.startswith("Certificate: none")
    assert "The model doubts 100%" in of_reviews
    assert of_audit.startswith("Certificate 2")
    by_housing, in_each_segment = follow("segments.md", cli)
    assert "By 'housing', with 95% intervals" in by_housing
    assert in_each_segment.startswith("Certificate 3")
    assert "in each segment of 'housing'" in in_each_segment


@pytest.mark.slow
def test_the_onnx_caller_agrees_on_categories_of_whole_numbers_with_gaps(cli):
    random = np.random.default_rng(0)
    grade, code = random.choice([1, 2, 3, np.nan], 300), random.choice(["007", "012"], 300)
    table = pd.DataFrame({"grade": pd.array(grade, "Int64"), "code": code, "x": random.random(300)})
    table.assign(label=np.where((grade == 2) | (code == "007"), "a", "b")).to_csv(
        "past.csv", index=False
    )
    cli(fit_command(), "--data.types", "{grade: category}").ok()
    cli("export run --output model.onnx").ok()
    page = (ROOT / "docs/deployment.md").read_text(encoding="utf-8")
    exec(re.search(r"# caller.py.*?(?=```)", page, re.DOTALL)[0], caller := {})
    expected = abstain.load("run").predict("past.csv")["prediction"].fillna("")
    assert [x or "" for x in caller["decide"]("model.onnx", pd.read_csv("past.csv"))] == list(
        expected
    )
    assert set(expected) >= {"a", "b"}
