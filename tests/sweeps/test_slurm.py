"""Against a real Slurm of one node, on loopback."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from abstain.runs.sweep_folder import SweepFolder, Trial
from abstain.runtime.files import write_atomically
from abstain.sweeps.executors import slurm as executor
from abstain.sweeps.jobs import Job
from tests.conftest import assert_same_numbers, in_process_of_its_own
from tests.sweeps.helpers import OWN_LOSSES, finished, results, until

pytestmark = pytest.mark.slow
SWEEP = "sweep --config vehicle --trainer.max_epochs 3"
SLURM = f"{SWEEP} --sweep_dir sweep --executor slurm --slurm.cpus 1"


def slurm(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def cluster():
    if not shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"):
        pytest.skip("Slurm is not installed; see docs/development.md")
    script = Path(__file__).parents[1] / "slurm-cluster"
    with tempfile.TemporaryDirectory() as folder:  # a socket's path must be short
        Path(folder).chmod(0o755)
        started = subprocess.run(["bash", script, "start", folder], capture_output=True, text=True)
        if started.returncode == 77:
            pytest.skip(started.stderr)
        assert started.returncode == 0, started.stderr
        os.environ["SLURM_CONF"] = f"{folder}/slurm.conf"
        yield
        slurm("bash", script, "stop", folder)


def test_an_array_gets_the_settings_and_a_failed_trial_shows(cluster, cli):
    Path("own.py").write_text(OWN_LOSSES)
    Path("fail").write_text("raise")
    Path("grid.yaml").write_text(
        "grid:\n  - {config: vehicle, seed: 0..1}\n"
        "  - {config: vehicle, method: own.Fragile, cost: 0.3}\n"
        "slurm: {account: lab, gpus: 1, minutes: 600, options: {comment: 'a b; touch hacked'}}\n"
    )
    flags = "--slurm.partition urgent --slurm.minutes 30"
    outcome = cli(f"{SLURM.replace('vehicle', 'grid.yaml')} {flags}")
    assert outcome.status == 1, outcome.err
    assert [row["status"] for row in results()] == ["finished", "finished", "failed"]
    assert "my own mistake" in results()[2]["error"]

    jobs = slurm("scontrol", "show", "job").strip().split("\n\n")
    assert len(jobs) == 2  # a stack, and a lone trial
    for expected in ("ArrayTaskId=", "Partition=urgent", "Account=lab", "TimeLimit=00:30:00"):
        assert all(expected in job for job in jobs)
    assert all("gpu:1" in job and "Comment=a b; touch hacked" in job for job in jobs)


def test_a_job_outlives_the_command_and_goes_on_after_pre_emption(cluster, cli):
    Path("own.py").write_text(OWN_LOSSES)
    Path("hold").touch()
    command = f"{SLURM} --method own.Slow --slurm.wait false"
    assert "Sent 1 job" in in_process_of_its_own(command).ok().err
    until(lambda: list(Path().glob("held-*")))
    assert "Sent 0 jobs" in cli(command).ok().err

    slurm("sbatch", "--partition=urgent", "--cpus-per-task=4", "--wrap=rm hold")
    until(lambda: results()[0]["status"] != "pending")
    assert results()[0]["status"] == "finished"
    assert "Restarts=1" in slurm("scontrol", "show", "job")
    cli(f"{SWEEP} --method own.Slow --sweep_dir here").ok()
    (name,) = finished()
    assert_same_numbers(f"sweep/{name}", f"here/{name}")


def test_sbatchs_variables_count_unless_a_flag_does_and_a_late_result_is_no_failure(
    cluster, cli, monkeypatch
):
    os.environ.update(SBATCH_ACCOUNT="lab", SBATCH_PARTITION="nowhere")
    pending, until_then = Job.pending, []

    def seen_late(job):  # as over NFS: for a while after the job has left the queue
        if not until_then and not pending(job) and not slurm("squeue", "-h"):
            until_then.append(time.monotonic() + 3)
        return pending(job) if until_then and time.monotonic() > until_then[0] else job.trials

    monkeypatch.setattr(Job, "pending", seen_late)
    monkeypatch.setattr(executor, "_QUEUE_SECONDS", 0)
    cli(f"{SLURM} --slurm.partition urgent").ok()
    assert not list(Path("sweep/logs").glob("*.failure"))
    job = slurm("scontrol", "show", "job")
    assert "Account=lab" in job
    assert "Partition=urgent" in job


def test_what_slurm_refuses_is_one_message_and_a_cancelled_job_is_a_failure(
    cluster, cli, monkeypatch
):
    monkeypatch.setattr(executor, "_LATE_SECONDS", 0)
    cli(f"{SLURM} --slurm.partition nowhere").refused("Slurm refused", "nowhere")
    cli(f"{SLURM} --slurm.minutes 0").refused("slurm.minutes")
    cli(f"{SLURM} --slurm.partiton main").refused("partition")
    cli(f"{SLURM} --slurm.account", "a\nrm x").refused("one line")

    cancel = "until squeue -h | grep -q .; do sleep 0.1; done; scancel --name abstain"
    with subprocess.Popen(["timeout", "60", "sh", "-c", cancel]):
        assert cli(f"{SLURM} --slurm.options.hold true").status == 1
    assert "ended with no result" in results()[0]["error"]


def test_without_slurm_nothing_runs_here_instead(cli, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent / "none"))
    cli(SLURM).refused("no Slurm here")
    assert not Path("sweep").exists()


def test_a_job_that_was_briefly_out_of_the_queue_gets_the_full_wait_when_it_ends(monkeypatch):
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(executor, "time", clock)
    monkeypatch.setattr(shutil, "which", lambda name: name)
    folder = SweepFolder(Path("sweep"))
    trial = Trial("trial", "vehicle", {"trainer": {"devices": 1}})
    write_atomically(folder.note(trial, "job"), "7_0")
    watcher = executor.Cluster(folder, {}, [trial])

    def status_after_query(seconds, queued):
        clock.monotonic = lambda: seconds
        watcher._fail_vanished([Job(folder, [trial])], queued)
        return folder.status(trial)

    assert status_after_query(0, set()) == "pending"
    assert status_after_query(10, {"7_0"}) == "pending"
    assert status_after_query(1000, set()) == "pending"  # NFS may not show its result yet
    assert status_after_query(1100, set()) == "failed"
