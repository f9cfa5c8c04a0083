"""The Python guide, the reference and the links."""

import inspect
import re
from operator import attrgetter
from pathlib import Path

import pytest

import abstain
from tests.docs.following import NEAR_BAYES, ROOT, follow


def test_the_page_on_python(cli, capsys):
    follow("python.md", cli)
    assert float(capsys.readouterr().out) < 0.2
    assert "Ours" in Path("runs/sweep-vehicle/report/table.tex").read_text()


def test_the_plain_loop_nears_the_bayes_loss(cli, capsys):
    follow("api.md", cli)
    assert float(capsys.readouterr().out) == NEAR_BAYES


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
