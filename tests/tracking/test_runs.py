"""With the real W&B client: offline, or against a loopback server."""

import gzip
import json
import os
from pathlib import Path

import pytest
import wandb

from abstain.runs.run import Run
from abstain.tracking.run import WandbRun
from abstain.tracking.session import unsent
from tests.conftest import in_process_of_its_own, result_of
from tests.tables import customers, fit_command
from tests.tracking.recordings import log_in, recorded, records, values

SHORT = "fit --config satimage --trainer.max_epochs 3"

pytestmark = pytest.mark.usefixtures("wandb_on")


@pytest.mark.slow
def test_without_a_login_it_records_offline_what_the_folder_holds():
    outcome = in_process_of_its_own(
        f"{SHORT} --run_dir run --wandb.project p --wandb.entity e"
    ).ok()
    assert "abstain upload run" in outcome.err
    (run, *_), (*history, last), summary = recorded("run")
    epochs = [entry for entry in history if "epoch" in entry]
    assert (run.project, run.entity) == ("p", "e")
    config = values(run.config.update)
    assert (config["method"], config["cost"], config["seed"]) == ("mcs", 0.1, 0)
    assert config["optimizer"]["init_args"]["lr"] == 0.01

    for entry, row in zip(epochs, Run(Path("run")).metrics(), strict=True):
        assert len(row) == 13
        assert {key: entry.get(key.replace("_", "/", 1)) for key in row} == row
        for split, samples in (("train", 4118), ("val", 1030)):
            assert sum(entry[f"{split}/margin.values"]) == samples
            assert sum(entry[f"{split}/rejector.values"]) == samples

    loss = result_of("run")["test"]["abstention_loss"]
    assert summary["test/abstention_loss"] == loss
    (path,) = Path("run").glob(f"wandb/offline-run-*/files/{last['result.path']}")
    table = json.loads(path.read_text())["data"]
    assert [row[0] for row in table] == ["mcs", "never abstain", "always abstain", "best threshold"]
    assert table[0][1] == loss


def test_a_resumed_run_continues_its_wandb_run_and_the_next_run_has_its_own(cli, monkeypatch):
    add_epoch = WandbRun.add_epoch

    def interrupted(self, row, *more):
        add_epoch(self, row, *more)
        if row["epoch"] == 2:
            raise SystemExit

    with monkeypatch.context() as patch:
        patch.setattr(WandbRun, "add_epoch", interrupted)
        with pytest.raises(SystemExit):
            cli(f"{SHORT} --run_dir run")
    cli(f"{SHORT} --run_dir next").ok()
    cli(f"{SHORT} --run_dir run").ok()
    runs, history, _ = recorded("run")
    assert len({run.run_id for run in runs}) == 1
    assert [entry["_step"] for entry in history if "epoch" in entry] == [33, 66, 99]
    assert [entry["_step"] for entry in history[:99]] == list(range(1, 100))
    assert recorded("next")[0][0].run_id != runs[0].run_id


def test_one_flag_turns_it_off(cli):
    assert "W&B" not in cli(f"{SHORT} --wandb.enabled false --run_dir run").ok().err
    assert not Path("run/wandb").exists()


def test_a_failure_in_wandb_does_not_fail_the_run(cli, monkeypatch):
    monkeypatch.setattr(wandb, "Histogram", lambda values: 1 / 0)
    assert cli(f"{SHORT} --run_dir run").ok().err.count("W&B failed") == 1
    assert len(Run(Path("run")).metrics()) == 3
    assert wandb.run is None


def test_wandb_mode_is_honoured_despite_a_login(cli, server):
    log_in(server)
    os.environ["WANDB_MODE"] = "offline"
    cli(f"{SHORT} --run_dir run").ok()
    assert sum("epoch" in entry for entry in recorded("run")[1]) == 3
    assert not server.requests


@pytest.mark.slow
def test_a_service_that_never_answers_means_offline(server):
    log_in(server)
    server.pages["/graphql"] = server.hang
    outcome = in_process_of_its_own(f"{SHORT} --wandb.timeout 3 --run_dir run").ok()
    assert "offline, as the service failed" in outcome.err
    assert sum("epoch" in entry for entry in recorded("run")[1]) == 3


@pytest.mark.slow
def test_with_a_login_it_goes_online_and_a_stalled_upload_cannot_hold_the_run(server):
    streamed = []

    def stream(request):
        zipped = request.headers.get("Content-Encoding") == "gzip"
        streamed.append(gzip.decompress(request.body) if zipped else request.body)
        server.hang(request)

    def graphql(request):
        query = json.loads(request.body)
        data = {"createRunFiles": {"runID": "1", "uploadHeaders": [], "files": []}}
        if "upsertBucket" in query["query"]:
            name = query["variables"]["name"]
            project = {"name": "abstain", "entity": {"name": "team"}}
            data = {"upsertBucket": {"bucket": {"id": "1", "name": name, "project": project}}}
            server.pages[f"/files/team/abstain/{name}/file_stream"] = stream
        request.reply(json.dumps({"data": data}).encode())

    log_in(server)
    server.pages["/graphql"] = graphql
    outcome = in_process_of_its_own(f"{SHORT} --wandb.timeout 8 --run_dir run").ok()
    assert f"/team/abstain/runs/{Run(Path('run')).record().id}" in outcome.err
    assert streamed
    assert "To send it: abstain upload run" in outcome.err
    assert "Traceback" not in outcome.err
    assert len(unsent([Path("run")])) == 1


def test_a_users_own_logger_leaves_our_curves_whole(cli):
    logger = "{class_path: lightning.pytorch.loggers.WandbLogger}"
    cli(f"{SHORT} --run_dir run --trainer.logger", logger).ok()
    history = recorded("run")[1]
    ours = [entry["val/abstention_loss"] for entry in history if "val/abstention_loss" in entry]
    assert ours == pytest.approx([row["val_abstention_loss"] for row in Run(Path("run")).metrics()])
    assert sum("val_abstention_loss" in entry for entry in history) >= 3


def test_no_folder_of_the_users_own_data_is_recorded(cli):
    Path("secret").mkdir()
    customers(200).to_csv("secret/past.csv", index=False)
    cli(fit_command("secret/past.csv")).ok()
    (run, *_), _, _ = recorded("run")
    assert values(run.config.update)["data"]["init_args"]["path"] == "past.csv"
    (recording,) = Path("run").glob("wandb/offline-run-*/*.wandb")
    assert b"secret" not in recording.read_bytes()
    assert not any(
        record.HasField("environment") and record.environment.args for record in records(recording)
    )
