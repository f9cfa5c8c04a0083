"""Sweeps on this machine: what they run, skip, retry and repeat."""

import json
from pathlib import Path

import pytest

from tests.conftest import assert_same_numbers, contents, result_of
from tests.sweeps.helpers import OWN_LOSSES, finished, results

SWEEP = "sweep --sweep_dir sweep --config vehicle --trainer.max_epochs 3"


def test_a_trial_is_the_run_that_fit_makes_and_results_csv_holds_its_figures(cli):
    outcome = cli(f"{SWEEP} method=mcs,chow optimizer.lr=0.1,0.003 --stack false").ok()
    assert outcome.out == "sweep/results.csv\n"
    rows = results()
    assert [(row["method"], row["optimizer.lr"], row["status"]) for row in rows] == [
        (method, rate, "finished") for method in ("mcs", "chow") for rate in ("0.1", "0.003")
    ]
    cli("fit --config vehicle --trainer.max_epochs 3 --optimizer.lr 0.003 --run_dir lone").ok()
    assert_same_numbers("lone", f"sweep/{rows[1]['trial']}")
    assert float(rows[1]["test_abstention_loss"]) == result_of("lone")["test"]["abstention_loss"]


def test_a_wider_grid_runs_only_what_is_new(cli):
    cli(f"{SWEEP} seed=0,1").ok()
    before = finished()
    actions = [
        line.split()[1] for line in cli(f"{SWEEP} seed=0..3 --dry_run").ok().out.splitlines()
    ]
    assert actions == ["skip", "skip", "run", "run"]
    messages = cli(f"{SWEEP} seed=0..3").ok().err
    assert "2 finished, 2 to run" in messages
    assert messages.count("4 of 4 trials finished, 0 failed.\n") == 1
    assert before.items() < finished().items()
    assert "0 to run" in cli(f"{SWEEP} seed=1").ok().err
    assert len(results()) == 4


def test_rerun_sets_trials_aside_and_repeats_them(cli):
    cli(f"{SWEEP} method=mcs,acs seed=0,1").ok()
    before = finished()
    cli("sweep --sweep_dir sweep --rerun method=acs").ok()
    repeated = {name for name, when in finished().items() if when != before[name]}
    assert repeated == {name for name in before if "-acs-" in name}
    for name in repeated:
        assert_same_numbers(f"sweep/{name}", f"sweep/set_aside/{name}.1")


@pytest.mark.parametrize(
    ("way", "reason"), [("raise", "ValueError: my own mistake"), ("kill", "killed by SIGKILL")]
)
def test_a_failed_trial_stops_no_other_and_is_retried(cli, way, reason):
    Path("own.py").write_text(OWN_LOSSES)
    Path("fail").write_text(way)
    stack = str(way == "raise")  # a stack that raises falls back on lone trials
    command = f"{SWEEP} --method own.Fragile cost=0.3,0.1,0.2 --workers 1 --stack {stack}"
    outcome = cli(command)
    assert outcome.status == 1
    assert "1 of 3 trials failed" in outcome.err
    assert "Traceback" not in outcome.err
    assert [row["status"] for row in results()] == ["failed", "finished", "finished"]
    assert reason in results()[0]["error"]
    logs = "".join(path.read_text() for path in Path("sweep/logs").glob("*.log"))
    assert ('own.py", line' in logs) == (way == "raise")

    before = finished()
    Path("fail").unlink()
    cli(command).ok()
    assert [(row["status"], row["error"]) for row in results()] == [("finished", "")] * 3
    assert before.items() < finished().items()


def test_a_folder_never_mixes_two_versions_of_a_source_file(cli):
    Path("own.py").write_text(OWN_LOSSES)
    cli(f"{SWEEP} --method own.Slow").ok()
    before = contents("sweep")
    Path("own.py").write_text(OWN_LOSSES + "\nCHANGED = True\n")
    cli(f"{SWEEP} --method own.Slow seed=0,1").refused("own", "--rerun method=own.Slow")
    cli(f"{SWEEP} --method own.Slow --dry_run").refused("own", "--rerun method=own.Slow")
    assert "rerun" in cli(f"{SWEEP} --method own.Slow --dry_run --rerun method=own.Slow").ok().out
    assert contents("sweep") == before
    cli(f"{SWEEP} --method own.Slow seed=0,1 --rerun method=own.Slow").ok()
    assert len(finished()) == 2


@pytest.mark.slow
def test_a_ddp_trial_beside_a_lone_one(cli):
    cli(f"{SWEEP} trainer.devices=1,2 --trainer.accelerator cpu --trainer.precision 64-true").ok()
    lone, ddp = (result_of(f"sweep/{row['trial']}") for row in results())
    assert (lone["hardware"]["devices"], ddp["hardware"]["devices"]) == (1, 2)
    assert ddp["test"]["aurc"] == pytest.approx(lone["test"]["aurc"])


@pytest.mark.parametrize(
    ("damage", "phrase"),
    [
        (lambda saved: saved.update(format=2), "Upgrade abstain"),
        (lambda saved: saved.pop("trials"), "is corrupt"),
        (lambda saved: saved["trials"][0].update(name="../outside"), "is corrupt"),
    ],
)
def test_a_manifest_that_cannot_be_read_is_refused(cli, damage, phrase):
    cli(SWEEP).ok()
    before, manifest = finished(), Path("sweep/sweep.json")
    saved = json.loads(manifest.read_text())
    damage(saved)
    manifest.write_text(json.dumps(saved))
    cli(SWEEP).refused(phrase)
    cli("report sweep").refused(phrase)
    manifest.unlink()
    cli(SWEEP).ok()
    assert finished() == before
