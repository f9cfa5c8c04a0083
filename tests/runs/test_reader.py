import json
from pathlib import Path

import pytest

from abstain.runtime.files import atomic_writer

FILES = ["result.json", "run.json", "config.yaml", "model/model.json", "model/weights.safetensors"]


@pytest.fixture
def run(cli):
    cli("fit --config vehicle --trainer.max_epochs 1 --run_dir run").ok()
    return Path("run")


def test_a_damaged_or_missing_file_is_named(cli, run):
    for name in FILES:
        whole = (run / name).read_bytes()
        for damaged in (whole[:20], b"", b"[]"):
            (run / name).write_bytes(damaged)
            cli("test run").refused(f"{name} is corrupt")
        (run / name).unlink()
        cli("test run").refused("has not finished" if name == "result.json" else "is missing")
        (run / name).write_bytes(whole)


def test_a_later_format_asks_for_an_upgrade(cli, run):
    (run / "result.json").write_text(json.dumps({"format": 3}))
    cli("test run").refused("has format 3", "Upgrade abstain")


def test_a_folder_that_is_no_run(cli):
    cli("test nowhere").refused("is not a run folder")


def test_a_write_that_fails_leaves_the_old_file():
    path = Path("folder/file")

    def write(*parts):
        with atomic_writer(path) as file:
            file.writelines(parts)

    write(b"old")
    with pytest.raises(TypeError):
        write(b"new", None)
    assert [each.read_bytes() for each in path.parent.iterdir()] == [b"old"]
