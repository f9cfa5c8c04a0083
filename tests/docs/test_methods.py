"""The guides on losses and comparing them."""

import runpy
from pathlib import Path

import pytest

from abstain.config.slots import METHOD
from tests.conftest import result_of
from tests.docs.following import ROOT, follow
from tests.losses.theory import departures_from_chow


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
def test_the_page_on_comparing(cli):
    *_, ensemble, table, _, shifted, report = follow("comparing.md", cli)
    assert "chow × 3" in ensemble
    assert "top_three" in table
    assert "held_out" in shifted
    assert "ensemble=3" in report
    assert "held_out" in report


def test_the_page_on_deferral(cli):
    (table,) = follow("deferral.md", cli, "--trainer.max_epochs 10")
    assert "expert alone" in table


def test_the_page_on_checking(cli):
    assert "Growth rate 1.00" in follow("checking.md", cli)[0]


def test_the_page_on_methods_explains_the_table_that_it_shows(cli):
    (table,) = follow("methods.md", cli, "--trainer.max_epochs 2 --run_dir runs/chow")
    figures = result_of("runs/chow")["test"]
    wrong = (figures["misclassification_error"] or 0) * (1 - figures["rejection_ratio"])
    assert f"{wrong + 0.2 * figures['rejection_ratio']:.2%}" in table


def test_the_page_on_methods_names_every_method():
    pages = [(ROOT / "docs" / page).read_text("utf-8") for page in ("methods.md", "deferral.md")]
    assert [name for name in METHOD.builtin if f"`{name}`" not in "".join(pages)] == []


def test_the_page_on_pu_data(cli):
    (table,) = follow("pu.md", cli, smaller=[("max_epochs 20", "max_epochs 1")])
    assert "1,287 test samples" in table
