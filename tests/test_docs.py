"""The fenced blocks of the docs, run as a reader would run them."""

import inspect
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from operator import attrgetter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import requests
from scipy.stats import norm

import abstain
from reproduce.claims import verdict
from reproduce.docs import PAGES, filled
from tests.conftest import result_of
from tests.losses.theory import departures_from_chow
from tests.tables import QUICK, fit_command

ROOT = Path(__file__).parents[1]
# For the data of the examples in Python, within three standard errors.
X = np.linspace(-6, 6, 1001)
BAYES = np.trapezoid(np.minimum(0.2, norm.cdf(-abs(X) / 0.5)) * norm.pdf(X), X)
NEAR_BAYES = pytest.approx(BAYES, abs=0.015)


def follow(page, cli, flags="", smaller=()):
    """Save each block that starts with a file name, and run the others. `fit` also gets `flags`.

    `smaller` holds pairs of a text in the page and what to run in its place.
    """
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    for written, run in smaller:
        assert written in text
        text = text.replace(written, run)
    outputs = []
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        if named := re.match(r"[#%] (\S+\.\w+)\n", code):
            Path(named[1]).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(code, {"__name__": "__main__"})
        else:
            outputs += [run_line(line, cli, flags) for line in code.splitlines()]
    return outputs


def run_line(line, cli, flags):
    command, _, file = line.removeprefix("abstain ").partition(" > ")
    out = cli("", *shlex.split(f"{command} {flags * command.startswith('fit')}")).ok().out
    if file:
        Path(file).write_text(out, encoding="utf-8")
    return out


@pytest.mark.slow
def test_the_tutorial_and_deployment(cli, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path.cwd())
    _, decisions, report = follow("tutorial.md", cli, "--trainer.max_epochs 4 --data.folds 2")
    assert len(decisions.splitlines()) == 70
    assert "malignant" in report
    assert 0 < float(capsys.readouterr().out) < 0.3
    none, error, budget, *_ = follow("deployment.md", cli)
    assert [none[:17], error[:13], budget[:13]] == [
        "Certificate: none",
        "Certificate 1",
        "Certificate 2",
    ]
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
def test_the_ten_line_surrogate_trains_and_is_calibrated(cli):
    checked, trained, tested, trusting, *hooked, with_backbone = follow("extending.md", cli)
    assert checked.startswith("SquaredACS at cost 0.2: calibrated")
    assert trained == tested
    assert "trusting.Trusting" in trusting
    for name, printed in zip(("TwoHeads", "Mixup", "SharpnessAware"), hooked, strict=True):
        assert name in printed
    assert "my_loss.SquaredACS" in with_backbone
    assert result_of("runs/mine")["test"]["abstention_loss"] < 0.2
    assert len(Path("my_loss.py").read_text().splitlines()) <= 10
    for cost in (0.1, 0.3):
        assert departures_from_chow(runpy.run_path("my_loss.py")["SquaredACS"](cost), cost) == 0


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


@pytest.mark.slow
def test_the_tutorial_on_the_queue(cli, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    shutil.copytree(ROOT / "examples", "examples")
    printed = follow("queue.md", cli, QUICK)
    _, first, _, january, _, february, update, second, _, march, tested = printed
    assert all(x.startswith("Certificate 1: at most 25%") for x in (first, second))
    assert all("no alarm" in x for x in (january, february, march))
    assert "with 95% confidence from" in update
    assert "the promise of certificate 1" in tested
    unfinished = pd.read_excel("february.xlsx")
    assert 0.4 < unfinished["class"].isna().mean() < 0.6
    assert unfinished["decided_by"].str.startswith("loans ").all()
    assert pd.read_excel("march.xlsx")["decided_by"].str.startswith("loans-2 ").all()


def test_the_page_on_python(cli, capsys):
    follow("python.md", cli)
    assert float(capsys.readouterr().out) < 0.2
    assert "Ours" in Path("runs/sweep-vehicle/report/table.tex").read_text()


@pytest.mark.slow
def test_the_page_on_comparing(cli):
    *_, ensemble, table, _, shifted, report = follow("comparing.md", cli)
    assert "chow × 3" in ensemble
    assert "top_three" in table
    assert "held_out" in shifted
    assert "ensemble=3" in report
    assert "held_out" in report


def test_the_page_on_text(cli):
    _, decisions, _ = follow("text.md", cli, "--trainer.max_epochs 2 --data.folds 2")
    assert decisions.splitlines()[2].startswith(",true,")
    assert "of the wording of message is new" in decisions.splitlines()[2]


def test_the_page_on_deferral(cli):
    (table,) = follow("deferral.md", cli, "--trainer.max_epochs 10")
    assert "expert alone" in table


def test_the_page_on_checking(cli):
    assert "Growth rate 1.00" in follow("checking.md", cli)[0]


def test_the_plain_loop_nears_the_bayes_loss(cli, capsys):
    follow("api.md", cli)
    assert float(capsys.readouterr().out) == NEAR_BAYES


@pytest.mark.slow
def test_the_readmes_module_nears_the_bayes_loss(cli, capsys):
    follow("../README.md", cli)
    printed = re.search(r"test_abstention_loss\W+([\d.]+)", capsys.readouterr().out)
    assert float(printed[1]) == NEAR_BAYES


@pytest.mark.parametrize(
    ("page", "printed"), [("configuration.md", "class_path: chow"), ("data.md", "train: false")]
)
def test_the_example_configs_resolve(cli, page, printed):
    assert printed in follow(page, cli)[0]


def test_the_sweeps_page(cli):
    _, report, listing = follow("sweeps.md", cli)
    assert "12 finished" in report
    assert len(listing.splitlines()) == 45


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_result_tables_are_those_of_the_committed_figures(page):
    assert "<!-- made: " in filled(page)
    assert page.read_text(encoding="utf-8") == filled(page)


def test_each_table_of_results_is_made_by_a_target_that_its_section_names():
    targets = re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
    for section in (ROOT / "docs/results.md").read_text("utf-8").split("\n## "):
        assert "\n| " not in re.sub(r"<!-- made.*?<!-- end -->", "", section, flags=re.DOTALL)
        if "<!-- made" in section:
            assert re.findall(r"^    make (\S+)", section, re.MULTILINE)[0] in targets


@pytest.mark.parametrize(
    ("pairs", "expected"),
    [
        ([("-1", "0.01"), ("-1", "0.04")], "**holds**, 2/2"),
        ([("-1", "0.01"), ("-1", "0.06")], "open, 2/2"),
        ([("-1", "0.01"), ("", "")], "open, 1/2"),
        ([("-1", "0.01"), ("1", "0.04")], "**fails**, 1/2"),
        ([("-1", "")], "open, 1/1"),
    ],
)
def test_the_verdict_on_a_claim(pairs, expected):
    assert verdict([{"difference": gap, "p": p} for gap, p in pairs]) == expected


def test_the_api_page_lists_every_public_name():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert [name for name in abstain.__all__ if not re.search(f"`{name}[`(]", page)] == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8").lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.parametrize(
    "name",
    [
        *sorted(set(abstain.__all__) - {"confidence"}),
        *(f"confidence.{name}" for name in abstain.confidence.__all__),
    ],
)
def test_a_public_name_documents_each_argument_and_has_an_example(name):
    public = attrgetter(name)(abstain)
    assert "Example:\n" in public.__doc__
    for argument in inspect.signature(public).parameters:
        assert re.search(rf"^ +{argument}: ", public.__doc__, re.MULTILINE), argument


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
