"""What a report says about a search: captions, labels, defaults and the chosen settings."""

import re
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from abstain.reports import notes
from abstain.reports.entries import read_entries
from abstain.reports.options import ReportOptions
from abstain.reports.rows import arrange, make_blocks, make_rows
from abstain.reports.significance import named_row
from abstain.reports.summary import make_summary
from abstain.reports.tables.printed import printed_table
from abstain.reports.tables.settings import settings_table
from abstain.reports.tuning import Tuning
from abstain.runtime.errors import InputError
from tests.conftest import result_of
from tests.reports.made_up import entries_of

pytestmark = pytest.mark.slow
SWEEP = "sweep --config vehicle seed=0..2 --workers 1"


@pytest.fixture(scope="module")
def made():
    return []


@pytest.fixture
def folders(cli, made):
    """A search, one that its first seed decides, and a plain sweep. Any draw beats the defaults."""
    if not made:
        Path("slow.yaml").write_text(
            "base: vehicle\noptimizer: {lr: 0.000001}\ntrainer: {max_epochs: 1}\n"
        )
        ranges = "--config slow.yaml optimizer.lr=log:0.01..0.05 --search_metric aurc"
        searches = {
            "each": "--method mcs --trainer.max_epochs 2 --search 3",
            "first": "--method chow trainer.max_epochs=2..3 --search 2 --search_seeds 1",
        }
        for name, words in searches.items():
            cli(f"sweep seed=0..2 --workers 1 {ranges} {words} --sweep_dir {name}").ok()
        cli(f"{SWEEP} --method acs --trainer.max_epochs 2 --sweep_dir plain").ok()
        made.append(Path.cwd())
    return [made[0] / name for name in ("each", "first", "plain")]


def test_the_files_state_the_search_and_list_what_each_seed_chose(cli, folders):
    cli("report", folders[0], "--output", "paper").ok()
    rule = "over 3 settings: its defaults and 2 quasi-random draws. Each seed keeps the setting "
    rule += "with the lowest AURC on its own validation rows."
    for name in ("table.tex", "settings.tex", "figures.tex"):
        for caption in re.findall(r"\\caption.*", Path("paper", name).read_text()):
            assert rule in caption.replace("-{}", "-")
            assert "too good" not in caption
    assert rule in Path("paper/table.md").read_text()

    trials = pd.read_csv(folders[0] / "results.csv")
    best = trials.loc[trials.groupby("seed")["val_aurc"].idxmin()]
    listed = pd.read_csv("paper/settings.csv")
    for key in ("seed", "optimizer.lr", "method.floor", "method.psi"):
        assert list(listed[key]) == list(best[key])
    assert list(listed["val_score"]) == pytest.approx(list(best["val_aurc"]))
    rates = re.search(r"optimizer.lr & .* & .* & ([\d.]+)", Path("paper/settings.tex").read_text())
    assert float(rates[1]) == best["optimizer.lr"].median()

    # Each winner's own result names its floor, which the others need not share.
    assert all("floor" in " ".join(result_of(run)["departures"]) for run in listed["run"])
    for name in ("table.tex", "table.md", "table.csv", "figures.tex"):
        assert "floor" not in Path("paper", name).read_text()


def test_the_defaults_stand_beside_the_tuned_row(folders):
    rows = make_rows(read_entries(folders[0], defaults=True))
    (block,) = make_blocks(arrange(rows, {"mcs": "Ours"}, []))
    default, tuned = block.rows
    assert [default.label, tuned.label] == ["Ours (default)", "Ours (tuned)"]
    first_settings = pd.read_csv(folders[0] / "results.csv").query("setting == 0")
    assert default.mean_loss("test") == pytest.approx(first_settings["test_abstention_loss"].mean())
    assert named_row(block, "Ours") is tuned
    assert named_row(block, "Ours (default)") is default


def test_rows_that_were_tuned_differently_are_told_apart(folders):
    rows = arrange(make_rows(read_entries(*folders)), {"chow": "Softmax"}, [])
    assert [row.effort for row in rows] == [
        "3 settings, chosen on each seed",
        "2 settings, chosen on the first seed",
        "no search",
    ]
    assert rows[1].label == "Softmax (2 settings, chosen on the first seed)"
    assert "optimizer.lr" not in rows[0].label
    blocks = make_blocks(rows)
    for table in (printed_table(blocks, ReportOptions()), settings_table(blocks)):
        caption = table.notes[0]
        assert f"{rows[0].label} was tuned over 3 settings" in caption
        assert f"{rows[1].label} was tuned over 2 settings" in caption
        assert "include test rows of other seeds" in caption
    epochs = rows[1].finished[0].result["epochs"]
    assert notes.budget(rows[1]) == f"MLP, {epochs} epochs"


def test_select_does_not_choose_what_the_search_has_chosen(folders):
    with pytest.raises(InputError, match=r"has chosen optimizer\.lr already"):
        make_rows(read_entries(folders[0]), ["optimizer.lr"])


def tuned_entries(data, method, budget):
    tuning = Tuning(budget, "quasi_random", "abstention_loss", None)
    entries = entries_of(data, method, [0.1, 0.2], search=budget)
    return [replace(entry, tuning=tuning) for entry in entries]


def test_a_second_budget_on_one_data_set_does_not_split_the_summary():
    entries = [x for data in "ab" for method in "mn" for x in tuned_entries(data, method, 20)]
    rows = make_rows([*entries, *tuned_entries("a", "m", 5)])
    summary = make_summary(make_blocks(rows), ReportOptions())
    assert summary.ranked == ["m (20 settings)", "n (20 settings)"]
    assert notes.on_search(rows)[0].startswith("Each method marked (20 settings) was tuned")


def test_select_keeps_the_defaults_of_a_search():
    defaults = [replace(x, is_default=True) for x in entries_of("a", "m", [0.3], rate=1)]
    others = [*entries_of("a", "m", [0.1], rate=2), *entries_of("a", "m", [0.2], rate=3)]
    rows = make_rows([*defaults, *others], ["rate"])
    assert [row.settings["rate"] for row in rows] == [1, 2]
