"""What a sweep would run, and what it refuses to."""

import re
from pathlib import Path

import pytest
import torch

from abstain.runtime.errors import InputError
from abstain.sweeps.executors.slots import Slots
from abstain.sweeps.grid import parse_values, read_grid
from abstain.sweeps.trials import make_trials


def format_names(cli, command):
    return [line.split() for line in cli(f"sweep {command} --dry_run").ok().out.splitlines()]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0..3", "0 1 2 3"),
        ("7,0..4:2", "7 0 2 4"),
        ("0.1..0.4:0.1", "0.1 0.2 0.3 0.4"),
        ("../a.yaml,b", "../a.yaml b"),
        ("{a:[1,2]},null", "{a:[1,2]} null"),
    ],
)
def test_lists_and_ranges(text, values):
    assert parse_values("key", text) == values.split()


def test_a_dry_run_lists_the_product_and_writes_nothing(cli):
    lines = format_names(cli, "--config vehicle,yeast method=mcs,acs seed=0..2")
    assert [(name.split("-")[0], *rest) for name, *rest in lines] == [
        (data, "run", f"method={method}", f"seed={seed}")
        for data in ("vehicle", "yeast")
        for method in ("mcs", "acs")
        for seed in range(3)
    ]
    assert not Path("runs").exists()


def test_a_trial_is_named_by_its_resolved_config_alone(cli):
    Path("mine.yaml").write_text("base: vehicle\nmethod: acs\nwandb: {project: other}\n")
    ways = ["--config mine.yaml", "--config vehicle method=acs cost=0.2,0.20 --optimizer.lr 1e-2"]
    # Were this name to change, stored sweeps would train all their trials again.
    assert [format_names(cli, way)[0][0] for way in ways] == ["vehicle-acs-c0.2-seed0-67ff9e69"] * 2
    assert len(format_names(cli, ways[1])) == 1
    assert (
        format_names(cli, f"{ways[0]} --optimizer.lr 0.02")[0][0]
        != format_names(cli, ways[0])[0][0]
    )


def test_a_sweep_file_joins_its_grids_and_the_command_line_counts_over_it(cli):
    Path("sub").mkdir()
    Path("sub/near.yaml").write_text("base: yeast\n")
    Path("sub/grid.yaml").write_text(
        "grid:\n"
        "  - {config: near.yaml, seed: 0..9, model.backbone.hidden: [[8], [8, 8]]}\n"
        "  - {config: vehicle, cost: [0.1, 0.2]}\n"
    )
    assert len(format_names(cli, "--config sub/grid.yaml")) == 22
    assert len(format_names(cli, "--config sub/grid.yaml seed=4 --cost 0.3")) == 3


@pytest.mark.parametrize(
    ("name", "count"), [("paper_tables", 290), ("paper_cifar", 42), ("paper_cifar_reduced", 18)]
)
def test_the_shipped_sweeps_resolve(cli, name, count):
    assert len(format_names(cli, f"--config configs/sweeps/{name}.yaml")) == count


@pytest.mark.parametrize(
    ("arguments", "phrases"),
    [
        ("--config vehicle cost=0.1,0.6", ["cost=0.6"]),
        ("--config vehicle method=mcs,acz", ["acz", "acs"]),
        ("--config vehicle optimizer.lr=0.1,-1", ["optimizer.lr=-1"]),
        ("--config vehicle sed=0..3", ["sed", "seed"]),
        ("--config vehicle seed=3..1", ["not a valid range"]),
        ("--config vehicle seed=0..99999999999", ["Narrow it"]),
        ("--config vehicle seed=0,", ["empty value"]),
        ("--config vehicle seed=0,x", ["seed"]),
        ("--config vehicle seed=0,1 --seed 2", ["Drop one"]),
        ("--config vehicle seed", ["KEY=VALUES"]),
        ("--config vehicle --trainer.devices auto", ["must be a count"]),
        ("--config vehicle --workers 0", ["--workers"]),
        ("--config vehicle --slurm.gpus 1", ["--executor slurm"]),
        ("--config vehicle --rerun method=acs", ["no trial"]),
        ("--config paper_table", ["paper_tables"]),
        ("seed=0,1", ["--config"]),
        ("--sweep_dir nowhere", ["not a sweep folder"]),
    ],
)
def test_bad_input_is_refused_before_any_trial_starts(cli, arguments, phrases):
    cli(f"sweep {arguments}").refused(*phrases)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("content", "phrase"),
    [
        ("grid: {seed: 0..1}", "must name its `config`"),
        ("grid: {config: vehicle, seed: []}", "no values"),
        ("grid: [vehicle]", "keys and values"),
        ("grid: {config: vehicle}\nslrum: {}", "slurm"),
    ],
)
def test_a_bad_sweep_file_is_refused(cli, content, phrase):
    Path("grid.yaml").write_text(content)
    cli("sweep --config grid.yaml").refused(phrase)


def test_a_folder_with_other_files_is_left_alone(cli):
    Path("mine").mkdir()
    Path("mine/results.csv").write_text("precious")
    cli("sweep --config vehicle --sweep_dir mine").refused("holds other files")
    assert [path.read_text() for path in Path("mine").iterdir()] == ["precious"]


def test_each_job_gets_gpus_of_its_own_and_a_share_of_the_cores(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS")
    slots = Slots(workers=4, cores=16, gpus=["2", "3", "5", "7"])
    lone, ddp = slots.take(1, True), slots.take(2, True)
    assert slots.take(2, True) is None
    assert slots.environment(lone, 1)["CUDA_VISIBLE_DEVICES"] == "2"
    assert slots.environment(ddp, 2)["CUDA_VISIBLE_DEVICES"] == "3,5"
    assert slots.environment(ddp, 2)["OMP_NUM_THREADS"] == "4"
    slots.give_back(lone)
    assert slots.environment(slots.take(2, True), 2)["CUDA_VISIBLE_DEVICES"] == "2,7"


def test_a_trial_cannot_have_more_gpus_than_there_are(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    points, _ = read_grid(["vehicle"], {}, {"trainer.devices": "4"})
    with pytest.raises(InputError, match=re.escape("asks for 4 GPUs, and the sweep has 2")):
        Slots.for_grid(make_trials(points), None)
