"""The Python guide, the contributor's page, and the reference that the site generates."""

import inspect
import re
from operator import attrgetter
from pathlib import Path

import pytest
from markdown import markdown

import abstain
from abstain.cli.main import COMMANDS, main
from abstain.config import slots
from abstain.config.identity import leaves
from abstain.config.resolve import resolve
from manual import commands, settings
from tests.docs.following import NEAR_BAYES, ROOT, follow


def page(name):
    return (ROOT / "docs" / name).read_text(encoding="utf-8")


def sections(text):
    """Return the text under each heading of the second level."""
    _, *parts = re.split(r"^## `?(.*?)`?$", text, flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


@pytest.fixture(scope="module")
def settings_page():
    return settings.filled(page("settings.md"))


def test_the_page_on_python(cli, capsys):
    follow("python.md", cli)
    trained, estimator, plain_loop = capsys.readouterr().out.splitlines()
    assert float(trained) < 0.2
    assert "Ours" in Path("runs/sweep-vehicle/report/table.tex").read_text()
    assert estimator in page("python.md")
    assert float(plain_loop) == NEAR_BAYES


def test_the_files_that_the_contributors_page_names_exist():
    paths = re.findall(r"`(\w+/[\w/]*(?:\.py|\.md)?)`", page("development.md"))
    existing = {x for x in paths if (ROOT / x).exists() or (ROOT / "abstain" / x).exists()}
    assert set(paths) - existing <= {"site/"}
    assert "decisions/policy.py" in existing


def test_the_api_page_lists_every_public_name():
    listed = re.findall(r"^::: abstain\.(\w+)$", page("api.md"), re.MULTILINE)
    assert sorted(listed) == sorted(abstain.__all__)


@pytest.mark.parametrize("command", COMMANDS)
def test_the_commands_page_keeps_every_word_of_the_help(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    printed = capsys.readouterr().out.replace("usage:", "")
    printed = re.sub(r"\[-h\]|-h, --help.*?exit", "", printed, flags=re.DOTALL)
    shown = sections(commands.filled(page("commands.md")))[command]
    missing = set(re.findall(r"\w+", printed.lower())) - set(re.findall(r"\w+", shown.lower()))
    assert missing <= {"options"}  # a heading, which a command with only --help lacks


def test_a_help_text_becomes_a_list_and_stays_text():
    help_text = (
        "for your\nown data:\n"
        "  --data.* KEY   a <b> or *c*,\n"
        "                 but `d*`\n"
        "      --drop A   nested\n"
    )
    html = markdown(commands.help_as_markdown(help_text)).replace("\n", "")
    assert html == (
        "<p>For your own data:</p><ul><li><p><strong><code>--data.* KEY</code></strong><br>"
        "a &lt;b&gt; or *c*, but <code>d*</code></p>"
        "<ul><li><strong><code>--drop A</code></strong><br>nested</li></ul></li></ul>"
    )


def test_the_settings_page_has_every_short_name(settings_page):
    by_key = sections(settings_page)
    for slot in (x for x in vars(slots).values() if isinstance(x, slots.Slot)):
        key = slot.key.replace("rejector_backbone", "backbone")
        untrained = slots.UNTRAINED if slot is slots.DATA else ()
        for name in (*slot.builtin, *slot.unlisted, *untrained):
            assert f"### `{name}`\n" in by_key[key]


def test_each_setting_has_a_meaning(settings_page):
    assert [line for line in settings_page.splitlines() if line.endswith("<br>")] == []


def test_the_settings_page_has_the_keys_of_a_config_with_their_defaults(settings_page):
    flags = {"data.path": "a.csv", "data.target": "y", "cost": 0.1, "augment.cutout": 1}
    flags |= {"pu.positive": "a", "pu.prior": 0.5, "expert.column": "e"}
    keys = {key for key, _ in leaves(resolve("table", flags), ())}
    of_libraries = ("optimizer.", "lr_scheduler.", "trainer.")
    assert [
        x for x in keys if not x.startswith(of_libraries) and f"`{x}`" not in settings_page
    ] == []
    assert "**`data.path`** (required)" in settings_page
    assert settings_page.count("**`data.positive`**") == 1  # only another model's scores take it
    assert "**`method.phi`** (default: `hinge`)" in settings_page
    assert "`method.cost`" not in settings_page  # which the run supplies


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
