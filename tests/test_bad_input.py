"""What is too large, damaged or out of reach gets one message, which names the cause."""

import errno
import io
import os
import shutil
import sys
from pathlib import Path

import pytest
from matplotlib import font_manager

from abstain.reports.figures import layout
from abstain.runtime import files
from abstain.tables import text_file
from tests.conftest import contents
from tests.tables import CASES, customers, fit_command

SHORT = "--config vehicle --trainer.max_epochs 2"
BOMB = (
    "[&a [1,1,1,1,1,1,1,1,1]"
    + "".join(f", &{'a' * (n + 1)} [{','.join(['*' + 'a' * n] * 9)}]" for n in range(1, 12))
    + "]"
)


@pytest.mark.parametrize(
    ("text", "phrase"),
    [
        ((CASES / "loop.yaml").read_text(), "*m stands inside itself"),
        ((CASES / "alias.yaml").read_text(), "limit of 100,000 values"),
        ("cost: " + "[" * 5000 + "]" * 5000, "limit of 32 levels"),
        ("a0: &a0 1\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(99)), "32 levels"),
        ("#" * 2_000_000, "1,000,000 bytes"),
        (f"base: vehicle\nmodel: {{backbone: {{hidden: '{BOMB}]'}}}}", "100,000 values"),
        ("cost: 2024-13-45", "not valid YAML"),
    ],
    ids=range(7),
)
def test_yaml_past_a_limit_is_refused(cli, text, phrase):
    Path("bad.yaml").write_text(text)
    cli("fit --config bad.yaml").refused(phrase)
    cli("sweep --config bad.yaml --dry_run").refused(phrase)


def test_flags_and_bases_have_the_same_limits(cli):
    cli(f"fit {SHORT} --model.backbone.hidden", BOMB).refused("100,000 values")
    cli(f"fit {SHORT} --{'a.' * 5000}a 1").refused("32 levels")
    for number in range(2000):
        Path(f"{number}.yaml").write_text(f"base: [{number + 1}.yaml, {number + 1}.yaml]")
    Path("2000.yaml").write_text("base: vehicle")
    cli("fit --config 0.yaml").refused("32 levels")
    assert "class_path: uci" in cli("fit --config 1975.yaml --print_config").ok().out


def test_a_huge_cell_is_not_blamed_on_a_quote(cli, monkeypatch):
    monkeypatch.setattr(text_file, "LONGEST_LINE", 1000)
    customers().assign(id=["x" * 2000 * (row == 3) for row in range(400)]).to_csv("past.csv")
    cli(fit_command()).refused("line 5 of", "limit of 1,000 characters")


# Each file of a run, and the commands that read it.
READERS = {
    "run.json": ["fit", "test run", "report run", "certify run new.csv --max_error 0.5"],
    "config.yaml": ["fit", "test run", "report run", "certify run new.csv --max_rejection 0.5"],
    "result.json": [
        "fit",
        "test run",
        "test run new.csv",
        "report run",
        "certify run --max_error 0.5",
    ],
    "metrics.csv": ["report run"],
    "model/model.json": ["test run", "predict run new.csv", "export run"],
    "model/weights.safetensors": [
        "test run",
        "predict run new.csv",
        "predict run new.csv --certified",
        "certify run --max_rejection 0.5",
        "certify run --max_error 0.001",
        "export run",
    ],
    "outputs/val.safetensors": ["test run new.csv", "report run", "certify run --max_error 0.5"],
    "outputs/test.safetensors": ["report run", "certify run --max_error 0.5"],
    "outputs/seen.safetensors": ["test run new.csv"],
    "certificates/1.json": ["predict run new.csv --certified", "test run --certified"],
}


@pytest.mark.slow
def test_a_damaged_file_is_named_by_each_command_that_reads_it(cli):
    customers().to_csv("past.csv", index=False)
    customers(seed=1).to_csv("new.csv", index=False)
    cli(fit_command()).ok()
    cli("certify run --max_rejection 0.5").ok()
    for name, commands in READERS.items():
        whole = (path := Path("run", name)).read_bytes()
        for damaged in (b"", whole[: len(whole) // 2 + 3], b"\xff\0" * 9, b'{"format": 1}'):
            path.write_bytes(damaged)
            before = contents("run")
            for command in commands:
                cli(fit_command() if command == "fit" else command).refused(name)
            assert contents("run") == before
        path.write_bytes(whole)


def test_a_read_only_sweep_is_reported_elsewhere_and_else_named(cli, monkeypatch):
    cli(f"sweep {SHORT} --sweep_dir sweep").ok()
    real = os.open

    def read_only(path, flags, *more, **options):  # root may write to any folder
        if "sweep" in Path(path).parts and flags & (os.O_WRONLY | os.O_RDWR):
            raise OSError(errno.EROFS, "Read-only file system", str(path))
        return real(path, flags, *more, **options)

    monkeypatch.setattr(os, "open", read_only)
    cli(f"sweep {SHORT} seed=0,1 --sweep_dir sweep").refused("sweep", "Read-only")
    cli("report sweep").refused("--output")
    cli("report sweep --output elsewhere").ok()


def test_a_results_file_that_a_spreadsheet_holds_does_not_end_the_sweep(cli, monkeypatch):
    real = Path.replace

    def as_on_windows(self, target):
        if Path(target).name == "results.csv":
            raise PermissionError(errno.EACCES, "Access is denied")
        return real(self, target)

    monkeypatch.setattr(files.Path, "replace", as_on_windows)
    assert "Close any spreadsheet" in cli(f"sweep {SHORT} --sweep_dir sweep").ok().err
    assert list(Path("sweep").glob("*/result.json"))


def test_a_built_in_class_by_its_long_path_needs_no_trust(cli):
    method = "--method abstain.losses.crammer_singer.AdditiveCS"
    table = cli(f"fit {SHORT} {method} --run_dir run").ok().out
    assert cli("test run").ok().out == table


@pytest.fixture
def chinese(cli):
    customers().replace({"label": {"NA": "风险"}}).to_csv("客户.csv", index=False)
    cli(fit_command("客户.csv")).ok()


@pytest.mark.usefixtures("chinese")
def test_a_windows_stdout_takes_any_name(cli, monkeypatch):
    stdout = io.TextIOWrapper(io.BytesIO(), "cp1252")
    monkeypatch.setattr(sys, "stdout", stdout)
    cli("test run 客户.csv").ok()
    assert rb"\u98ce\u9669" in stdout.buffer.getvalue()
    cli("fit --config run/config.yaml --print_config").ok()
    assert "客户".encode() in stdout.buffer.getvalue()


@pytest.mark.usefixtures("chinese")
def test_figures_find_a_font_for_chinese_or_say_that_there_is_none(cli, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(layout, "_FALLBACKS", ())
        assert "figures show boxes" in cli("report run").ok().err
    if not set(layout._FALLBACKS) & set(font_manager.get_font_names()):
        pytest.skip("no font for Chinese is installed")
    shutil.rmtree("run/report")
    assert "boxes" not in cli("report run").ok().err
