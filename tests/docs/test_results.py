"""The README and the pages of results."""

import re

import pytest

from reproduce.claims import verdict
from reproduce.docs import PAGES, filled
from tests.docs.following import NEAR_BAYES, ROOT, follow


@pytest.mark.slow
def test_the_readmes_module_nears_the_bayes_loss(cli, capsys):
    follow("../README.md", cli)
    printed = re.search(r"test_abstention_loss\W+([\d.]+)", capsys.readouterr().out)
    assert float(printed[1]) == NEAR_BAYES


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
