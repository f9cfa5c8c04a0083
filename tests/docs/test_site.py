"""The site's own mkdocs.yml, on a repository of a few files. `make docs` builds the real one."""

import shutil
from pathlib import Path

import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config
from mkdocs.exceptions import Abort
from playwright.sync_api import expect, sync_playwright

from tests.docs.following import ROOT

FILES = {
    "README.md": "# Read me\n\n[Back](docs/index.md#φ--ψ-in-resultjson)",
    "CHANGELOG.md": "# Changes",
    "configs/small.yaml": "cost: 0.25 # <b>",
    "examples/rows.csv": "a,b\n1,2\n",
    "examples/unlinked.csv": "private",
    "docs/index.md": "# Home\n\n## φ & ψ in `result.json`\n\n"
    "[Rows](../examples/rows.csv), [configs](../configs), `[code](../README.md)`, zebras",
}


def build_site(changes):
    for name, text in (FILES | changes).items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text, encoding="utf-8")
    site = Path("site").resolve()
    docs = Path("docs").resolve()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(ROOT)
        build(load_config(docs_dir=str(docs), site_dir=str(site), nav=["index.md"]))
    return site


def test_files_outside_the_docs_join_the_site_if_they_are_linked():
    site = build_site({})
    home = (site / "index.html").read_text(encoding="utf-8")
    assert 'href="repository/examples/rows.csv"' in home
    assert "[code](../README.md)" in home
    assert (site / "repository/examples/rows.csv").read_text() == FILES["examples/rows.csv"]
    assert not (site / "repository/examples/unlinked.csv").exists()
    assert 'href="configs/small.yaml.html"' in (site / "repository/configs.html").read_text("utf-8")
    assert "# &lt;b&gt;" in (site / "repository/configs/small.yaml.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("docs/index.md", "../examples/lost.csv"),
        ("docs/index.md", "../lost"),
        ("README.md", "docs/index.md#lost"),
        ("CHANGELOG.md", "docs/lost.md"),
    ],
)
def test_a_broken_link_fails_the_build(name, target, caplog):
    with pytest.raises(Abort, match="1 warnings"):
        build_site({name: f"{FILES[name]}\n\n[Lost]({target})"})
    assert "lost" in caplog.text


@pytest.mark.slow
def test_the_search_works_from_disk_with_no_network():
    program = shutil.which("chromium") or shutil.which("google-chrome")
    if not program:
        pytest.skip("needs Chromium; see docs/development.md")
    site = build_site({})
    requests = []
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND", "--no-proxy-server"]
        page = playwright.chromium.launch(executable_path=program, args=offline).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.goto((site / "repository/CHANGELOG.html").as_uri())
        page.get_by_role("textbox", name="Search").press_sequentially("zebras")
        expect(page.locator(".md-search-result__list")).to_contain_text("zebras", timeout=60_000)
    assert [url for url in requests if not url.startswith("file:")] == []
