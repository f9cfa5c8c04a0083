"""Reports on real sweeps. Where a test needs certain figures, it writes them into the results."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright
from scipy import stats

from tests.conftest import contents, result_of
from tests.sweeps.helpers import results, table

SWEEP = "sweep --sweep_dir sweep --config vehicle --trainer.max_epochs 2"
NASTY = r"=1+1 <img src=x onerror=alert(1)> \input{x} $5 & 50% _a_ #1 |b| *c* 日本 é"
LABELLED = """
from abstain import MultiplicativeCS


class Labelled(MultiplicativeCS):
    def __init__(self, cost: float, label: str = ""):
        super().__init__(cost)
"""


def set_losses(split, loss_of):
    for row in results():
        result = result_of(f"sweep/{row['trial']}")
        result[split]["abstention_loss"] = loss_of(row)
        Path("sweep", row["trial"], "result.json").write_text(json.dumps(result))


def reported(cli, flags=""):
    cli(f"report sweep {flags}").ok()
    return table("sweep/report/table.csv")


def test_a_row_holds_the_corrected_interval_and_the_published_figure(cli):
    cli(f"{SWEEP} method=mcs,ce seed=0..4").ok()
    for row in reported(cli, "--published"):
        ours = [each for each in results() if each["method"] == row["method"]]
        losses = [float(each["test_abstention_loss"]) for each in ours]
        tested = result_of(f"sweep/{ours[0]['trial']}")["test"]["samples"]
        spread = np.std(losses, ddof=1) * np.sqrt(1 / 5 + tested / (846 - tested))
        half = stats.t.ppf(0.975, 4) * spread
        assert float(row["test_abstention_loss"]) == pytest.approx(np.mean(losses))
        assert float(row["test_abstention_loss_ci95"]) == pytest.approx(half)
        paper = {"mcs": "11.18", "ce": "19.41"}[row["method"]]
        cells = f"| {row['method']} | 5 | 0 |", f"{100 * np.mean(losses):.2f} ± {100 * half:.2f}"
        lines = Path("sweep/report/table.md").read_text().splitlines()
        assert any(all(cell in line for cell in (*cells, paper)) for line in lines)
        assert row["budget"].startswith("reduced budget")


@pytest.mark.slow
def test_a_dagger_needs_a_paired_test_that_allows_for_the_overlap(cli):
    cli(f"{SWEEP} method=mcs,acs seed=0..4").ok()
    splits = np.array([0.1, 0.3, 0.2, 0.4, 0.25])

    def bold(gaps):
        set_losses("test", lambda row: (splits + gaps * (row["method"] == "acs"))[int(row["seed"])])
        return [row["method"] for row in reported(cli) if row["bold"] == "true"]

    noise = np.array([-2, -1, 0, 1, 2]) / 1000
    assert stats.ttest_1samp(0.0025 + noise, 0).pvalue < 0.05
    assert bold(0.0025 + noise) == []
    assert r"$^\dagger$}" not in Path("sweep/report/table.tex").read_text()
    assert stats.ttest_ind(splits, splits + 0.01 + noise).pvalue > 0.5
    assert bold(0.01 + noise) == ["mcs"]
    assert re.search(r"textbf\{25\.00.*dagger\$\}", Path("sweep/report/table.tex").read_text())


@pytest.mark.slow
def test_other_configs_are_never_averaged_and_select_looks_at_validation_alone(cli):
    cli(f"{SWEEP} seed=0,1 --optimizer.lr 0.1").ok()
    cli(f"{SWEEP} seed=0,1 --optimizer.lr 0.001").ok()
    set_losses("val", lambda row: 0.1 if row["optimizer.lr"] == "0.001" else 0.2)
    set_losses("test", lambda row: 0.2 if row["optimizer.lr"] == "0.001" else 0.1)
    assert [(row["optimizer.lr"], row["seeds"]) for row in reported(cli)] == [
        ("0.1", "2"),
        ("0.001", "2"),
    ]
    (chosen,) = reported(cli, "--select optimizer.lr")
    assert (chosen["optimizer.lr"], chosen["test_abstention_loss"]) == ("0.001", "0.2")
    (named,) = reported(cli, "--select optimizer.lr --names mcs=Ours")
    assert (named["name"], named["optimizer.lr"]) == ("Ours", "0.001")
    cli("report sweep --select seed").refused("cannot choose")
    cli("report sweep --select optimiser.lr").refused("optimizer.lr")


def test_a_half_finished_sweep_reports_what_it_has(cli):
    cli(f"{SWEEP} method=mcs,acs seed=0..2").ok()
    names = [row["trial"] for row in results()]
    for name in names[2:]:
        shutil.rmtree(f"sweep/{name}")
    Path("sweep", names[1], "result.json").write_text("{")
    assert "6 trials: 1 finished, 1 failed, 4 pending" in cli("report sweep").ok().out
    counts = [(row["seeds"], row["failed"], row["pending"]) for row in reported(cli)]
    assert counts == [("1", "1", "1"), ("0", "0", "3")]
    shutil.rmtree(f"sweep/{names[0]}")
    assert [row["seeds"] for row in reported(cli)] == ["0", "0"]
    assert not list(Path("sweep/report").glob("*.png"))


def test_a_report_on_a_run_needs_neither_its_code_nor_its_model(cli):
    Path("own.py").write_text(LABELLED)
    cli("fit --config vehicle --method own.Labelled --trainer.max_epochs 2 --run_dir run").ok()
    Path("own.py").write_text("raise SystemExit")
    shutil.rmtree("run/model")
    assert f"{100 * result_of('run')['test']['abstention_loss']:.2f}" in cli("report run").ok().out
    for name in ("dynamics", "risk-coverage"):
        assert Image.open(f"run/report/vehicle-{name}.png").width > 800
        assert Path(f"run/report/vehicle-{name}.pdf").read_bytes().startswith(b"%PDF")


def test_it_overwrites_no_file_but_its_own(cli):
    cli(SWEEP).ok()
    Path("paper").mkdir()
    Path("paper/table.tex").write_text("mine")
    cli("report sweep --output paper").refused("table.tex", "--output")
    assert Path("paper/table.tex").read_text() == "mine"
    before = contents("sweep")
    cli("report paper").refused("neither a run nor a sweep")
    cli("report sweep --output elsewhere").ok()
    assert contents("sweep") == before


@pytest.fixture(scope="module")
def made():
    return []


@pytest.fixture
def nasty_report(cli, made):
    """Two data sets, two costs, a failure, and a user's text that is markup in every format."""
    if made:
        return made[0]
    Path("own.py").write_text(LABELLED)
    grid = {"config": ["vehicle", "yeast"], "cost": [0.2, 0.4], "seed": [0, 1]}
    grid |= {"method": "own.Labelled", "method.label": ["plain", NASTY]}
    Path("grid.yaml").write_text(json.dumps({"grid": grid}))
    cli(SWEEP.replace("vehicle", "grid.yaml")).ok()
    broken = results()[0]["trial"]
    shutil.rmtree(f"sweep/{broken}")
    Path(f"sweep/logs/{broken}.failure").write_text(NASTY)
    cli("report sweep").ok()
    made.append(Path("sweep/report").resolve())
    return made[0]


@pytest.mark.slow
def test_users_text_stays_text_in_csv_and_markdown(nasty_report):
    for path in (nasty_report / "table.csv", nasty_report.parent / "results.csv"):
        assert {row["method.label"] for row in table(path)} == {"plain", f"'{NASTY}"}
    assert r"\<img src=x onerror=alert(1)\> \\input" in (nasty_report / "table.md").read_text()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex; see docs/development.md")
def test_the_latex_compiles_as_one_table(nasty_report):
    shutil.copy(nasty_report / "table.tex", ".")
    Path("paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\usepackage[landscape,a3paper]{geometry}"
        r"\begin{document}\input{table}\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper"], stdin=subprocess.DEVNULL, check=True)
    text = subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], text=True)
    assert text.count("Table 1") == 1
    for expected in ("vehicle, c = 0.2", "yeast, c = 0.4", r"\input{x} $5 & 50%", "(U+65E5)"):
        assert expected in text


@pytest.mark.slow
def test_the_page_in_a_browser(nasty_report):
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium; see docs/development.md")
    alone = Path(shutil.copy(nasty_report / "report.html", "alone.html")).resolve()
    events = []
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
        page = playwright.chromium.launch(executable_path=program, args=offline).new_page()
        for kind in ("request", "dialog", "pageerror", "console"):
            page.on(kind, lambda event: events.append(getattr(event, "url", event)))
        page.goto(alone.as_uri())
        assert events == [alone.as_uri()]
        assert page.locator("th[scope=row]").count() == 10
        assert page.get_by_text(NASTY).count() == 6
        widths = page.locator("img").evaluate_all("all => all.map(each => each.naturalWidth)")
        assert len(widths) == 7
        assert min(widths) > 800
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 375
