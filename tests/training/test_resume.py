import os
import signal
from pathlib import Path

import pytest

from abstain.runs.writer import RunWriter
from abstain.training.callbacks import checkpoints
from abstain.training.callbacks.checkpoints import Checkpointing
from tests.conftest import (
    assert_same_numbers,
    contents,
    in_process_of_its_own,
    start_and_await,
)

SHORT = "fit --config vehicle --trainer.max_epochs 4 --model.backbone.dropout 0.2"


class Crash(BaseException):
    pass


def crash_at(monkeypatch, name, call, after=False):
    """Make the writer's method die on its nth call, just before or after it takes effect."""
    monkeypatch.setattr(Checkpointing, "TRAINING_PER_SAVING", 0)  # saves after every epoch
    owner = checkpoints if name == "save_checkpoint" else RunWriter
    real, calls = getattr(owner, name), []

    def dying(*args, **options):
        calls.append(args)
        if len(calls) != call or after:
            real(*args, **options)
        if len(calls) == call:
            raise Crash

    monkeypatch.setattr(owner, name, dying)


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags",
    [
        "--method two_stage",
        "--method chow --lr_scheduler ReduceLROnPlateau --lr_scheduler.patience 0 "
        "--lr_scheduler.threshold 0.5",
        "--mend.enabled true --mend.fade true --lr_scheduler OneCycleLR --lr_scheduler.max_lr 0.1",
        "--lr_scheduler.step_size 1 --trainer.accumulate_grad_batches 2",
    ],
)
@pytest.mark.parametrize(("call", "after"), [(2, False), (1, True)])
def test_a_run_that_dies_in_every_epoch_ends_as_an_unbroken_one(
    cli, monkeypatch, flags, call, after
):
    command = f"{SHORT} {flags} --trainer.accelerator cpu"
    cli(f"{command} --run_dir whole").ok()
    crashes = 0
    while not Path("broken/result.json").exists():
        with monkeypatch.context() as patch:
            crash_at(patch, "save_checkpoint", call, after)
            try:
                cli(f"{command} --run_dir broken").ok()
            except Crash:
                crashes += 1
        assert crashes < 10
    assert crashes >= 3
    assert_same_numbers("whole", "broken")


@pytest.mark.parametrize(("name", "call"), [("write_json", number) for number in (1, 3, 5)])
def test_a_run_that_dies_at_its_start_or_end_goes_on(cli, monkeypatch, name, call):
    cli(f"{SHORT} --run_dir whole").ok()
    crash_at(monkeypatch, name, call)
    with pytest.raises(Crash):
        cli(f"{SHORT} --run_dir broken")
    cli(f"{SHORT} --run_dir broken").ok()
    assert_same_numbers("whole", "broken")


def test_damage_to_an_unfinished_run_is_named(cli, monkeypatch):
    with monkeypatch.context() as patch:
        crash_at(patch, "save_checkpoint", 3)
        with pytest.raises(Crash):
            cli(f"{SHORT} --run_dir run")
    checkpoint, metrics = Path("run/checkpoints/stage1/last.ckpt"), Path("run/metrics.csv")
    whole = checkpoint.read_bytes()
    checkpoint.write_bytes(whole[:1000])
    cli(f"{SHORT} --run_dir run").refused("last.ckpt is corrupt")
    checkpoint.write_bytes(whole)
    metrics.write_bytes(metrics.read_bytes()[:400])
    assert "metrics.csv is damaged" in cli(f"{SHORT} --run_dir run").ok().err
    cli("report run").ok()


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_gets_one_message_and_the_run_goes_on_later(cli, monkeypatch):
    cli(f"{SHORT} --run_dir whole").ok()
    with monkeypatch.context() as patch:
        crash_at(patch, "save_checkpoint", 2)
        with pytest.raises(Crash):
            cli(f"{SHORT} --run_dir broken")
    Path("broken/checkpoints/stage1/last.ckpt.partial").symlink_to("/dev/full")
    cli(f"{SHORT} --run_dir broken").refused("the disk is full", status=1)
    cli(f"{SHORT} --run_dir broken").ok()
    assert_same_numbers("whole", "broken")


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
def test_real_signals_and_a_rival_process_change_no_number(cli, monkeypatch):
    monkeypatch.setattr(Checkpointing, "TRAINING_PER_SAVING", 0)  # so that it is restored
    Path("noise.py").write_text(
        "import torch\n"
        "from abstain.training.callbacks.checkpoints import Checkpointing\n"
        "Checkpointing.TRAINING_PER_SAVING = 0  # or a slow disk may skip the awaited epoch\n"
        "def images():\n"
        "    return [(torch.rand(3, 8, 8) + row % 3 / 9, row % 3) for row in range(200)]\n"
        "def jitter(image):\n"
        "    return image + torch.randn_like(image) / 9\n"
    )
    command = (
        "fit --config cifar_quick --data noise.images --data.train_transform noise.jitter "
        "--data.batch_size 16 --method two_stage --trainer.max_epochs 15 --trainer.accelerator cpu"
    )
    for epochs, sign in ((3, signal.SIGKILL), (9, signal.SIGTERM), (18, signal.SIGINT)):
        process = start_and_await(command, epochs)
        process.send_signal(signal.SIGSTOP)
        cli(f"{command} --run_dir broken").refused("another process is writing")
        process.send_signal(sign)
        process.send_signal(signal.SIGCONT)
        out, err = process.communicate(timeout=120)
        assert (out, "Traceback" in err) == ("", False), err
        if sign != signal.SIGKILL:
            assert process.returncode == 128 + sign
            assert "same command again to resume" in err
        cli("test broken").refused("has not finished")
    assert "Resuming after epoch" in in_process_of_its_own(f"{command} --run_dir broken").ok().err
    cli(f"{command} --run_dir whole").ok()
    assert_same_numbers("whole", "broken")


def test_a_finished_run_is_printed_and_never_overwritten(cli):
    table = cli(f"{SHORT} --run_dir run").ok().out
    before = contents("run")
    assert cli(f"{SHORT} --run_dir run --wandb.project other").ok().out == table
    cli(f"{SHORT} --run_dir run --cost 0.3").refused("cost was 0.2 and is now 0.3", "--run_dir")
    cli(f"{SHORT} --run_dir run --method chow").refused('method was "mcs" and is now "chow".')
    assert contents("run") == before


def test_an_unfinished_run_refuses_another_config_and_a_corrupt_checkpoint(cli):
    cli(f"{SHORT} --run_dir run").ok()
    Path("run/result.json").unlink()
    Path("run/checkpoints/stage1/last.ckpt").write_bytes(b"torn")
    before = contents("run")
    cli(f"{SHORT} --run_dir run --optimizer.lr 0.1").refused("optimizer.lr was 0.01")
    cli(f"{SHORT} --run_dir run").refused("last.ckpt is corrupt")
    assert contents("run") == before


@pytest.mark.parametrize("name", ["thesis.tex", "config.yaml"])
def test_a_folder_with_other_files_is_left_alone(cli, name):
    Path("mine").mkdir()
    Path("mine", name).write_text("precious")
    cli(f"{SHORT} --run_dir mine").refused("holds other files")
    cli(f"{SHORT} --run_dir mine/{name}").refused("is a file")
    cli(f"{SHORT} --run_dir mine/{name}/run").refused("cannot write")
    assert contents("mine") == {Path("mine", name): b"precious"}
