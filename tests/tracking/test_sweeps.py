"""A sweep in W&B, with the real client: read back offline, or sent to a loopback stand-in."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import wandb

from abstain.runs.sweep_folder import SweepFolder
from abstain.tracking.dashboard import make_workspaces
from tests.conftest import result_of
from tests.sweeps.helpers import results
from tests.tracking.recordings import log_in, recorded, values

SWEEP = "sweep --sweep_dir sweep --config vehicle --trainer.max_epochs 2"

pytestmark = pytest.mark.usefixtures("wandb_on")


@pytest.fixture
def service(server):
    """It keeps the variables of each mutation in `sent`, and each run's summary."""
    kept = SimpleNamespace(sent={}, summaries={}, commands=[])
    project = {"name": "abstain", "entity": {"name": "team"}}

    def stream(request):
        zipped = request.headers.get("Content-Encoding") == "gzip"
        body = json.loads(gzip.decompress(request.body) if zipped else request.body)
        for line in body.get("files", {}).get("wandb-summary.json", {}).get("content", []):
            kept.summaries[request.path.split("/")[-2]] = json.loads(line)
        request.reply(b"{}")

    def graphql(request):
        asked = json.loads(request.body)
        given = asked.get("variables") or {}
        name = given.get("name")
        uploads = [{"name": file, "uploadUrl": sink} for file in given.get("files", [])]
        answers = {
            "viewer": {"id": "1", "entity": "team", "username": "me", "teams": {"edges": []}},
            "upsertBucket": {"bucket": {"id": name, "name": name, "project": project}},
            "upsertView": {"view": {"id": "1", "name": name}, "inserted": True},
            "upsertSweep": {"sweep": {"name": "search", "project": project}},
            "createRunFiles": {"runID": "1", "uploadHeaders": [], "files": uploads},
            "createArtifact": {"artifact": {"id": "1", "state": "COMMITTED"}},
            "createAgent": {"agent": {"id": "agent"}},
            "agentHeartbeat": {"agent": {"id": "agent"}, "commands": json.dumps(kept.commands)},
        }
        data = {key: answer for key, answer in answers.items() if key in asked["query"]}
        for key in data:
            kept.sent.setdefault(key, []).append(given)
        if "agentHeartbeat" in data:
            kept.commands.clear()
        if "query ArtifactType" in asked["query"]:
            data["project"] = None
        if "sweep(" in asked["query"]:
            sweep = {"id": "1", "name": "search", "config": kept.sent["upsertSweep"][0]["config"]}
            data["project"] = {"sweep": sweep | {"runs": {"edges": []}}}
        server.pages[f"/files/team/abstain/{name}/file_stream"] = stream
        request.reply(json.dumps({"data": data}).encode())

    sink = f"{server.url}/sink"
    server.pages |= {"/graphql": graphql, "/sink": b""}
    kept.log_in = lambda: (wandb.teardown(), log_in(server))
    return kept


def has_path(config, path):
    for key in path.split("."):
        config = config[key]
    return not isinstance(config, dict)


def test_every_key_of_the_dashboard_is_in_every_run_of_an_offline_sweep(cli):
    Path("grid.yaml").write_text(
        "grid:\n"
        "  - {config: vehicle, method: mcs, cost: [0.3, 0.4]}\n"
        "  - {config: vehicle, method: chow, cost: 0.4, optimizer.lr: 0.02}\n"
    )
    command = "sweep --sweep_dir sweep --config grid.yaml --trainer.max_epochs 10"
    assert "2 of them in 1 stack" in cli(command).ok().err
    trials = SweepFolder(Path("sweep")).read().trials.values()
    (workspace,) = make_workspaces([trial.config for trial in trials])
    panels = [panel for section in workspace.sections for panel in section.panels]
    curves = [panel for panel in panels if type(panel).__name__ == "LinePlot"]
    scatters = [panel for panel in panels if type(panel).__name__ == "ScatterPlot"]
    assert (len(curves), len(scatters), len(panels)) == (13, 3, 16)
    grouping = [each.name for each in workspace.runset_settings.groupby]
    assert grouping == ["method", "cost", "optimizer.init_args.lr"]

    for row in results():
        (run, *_), history, summary = recorded(f"sweep/{row['trial']}")
        config = values(run.config.update)
        assert [str(config[key]) for key in ("method", "cost", "seed")] == [
            row[key] for key in ("method", "cost", "seed")
        ]
        assert all(has_path(config, path) for path in grouping)
        for expected in (run.run_group, config["dataset"]):
            assert repr(expected) in str(workspace.runset_settings.filters)
        for panel in curves[: -2 if row["method"] == "mcs" else None]:  # a stack logs no steps
            assert any({panel.x, *panel.y} <= entry.keys() for entry in history)
        for panel in scatters:
            assert panel.x.name in config
            assert summary[panel.y.name] == float(row[panel.y.name.replace("/", "_")])

    (overview, *_), (logged,), _ = recorded("sweep")
    assert overview.run_group == run.run_group
    (path,) = Path("sweep").glob(
        f"wandb/*-run-*/files/{logged['sweep/vehicle_rejection_ratio_table.path']}"
    )
    assert json.loads(path.read_text())["data"] == [
        [float(row["cost"]), float(row["test_rejection_ratio"]), "mcs optimizer.lr=0.01"]
        for row in results()[:2]
    ]
    assert logged["sweep/table.nrows"] == 3


def test_one_command_uploads_an_offline_sweep_and_another_saves_its_dashboard(cli, service):
    cli(f"{SWEEP} seed=0,1").ok()
    cli("upload sweep").refused("wandb login")
    cli("dashboard sweep").refused("wandb login")
    assert "Test rejection against c" in cli("dashboard sweep --dry_run").ok().out

    recording = next(Path("sweep").glob("*/wandb/offline-run-*/*.wandb"))
    killed = recording.parent.with_name("offline-run-0-killed") / recording.name
    killed.parent.mkdir()
    killed.write_bytes(recording.read_bytes()[:7])  # all that a kill may leave
    service.log_in()
    assert cli("upload sweep").ok().out == "Sent 3 recordings to W&B.\n"
    arrived = [summary.get("test/aurc") for summary in service.summaries.values()]
    assert {float(row["test_aurc"]) for row in results()} < set(arrived)
    assert cli("upload sweep").ok().out == "Sent 0 recordings to W&B.\n"

    assert "/team/abstain" in cli("dashboard sweep").ok().out
    (view,) = service.sent["upsertView"]
    (group,) = {run["groupName"] for run in service.sent["upsertBucket"] if run.get("groupName")}
    assert group in view["spec"]


@pytest.mark.slow
def test_an_agent_runs_the_shipped_search_and_gets_its_metric(service):
    service.log_in()
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    search = Path(__file__).parents[2] / "configs/wandb/search.yaml"
    subprocess.run(["wandb", "sweep", "-e", "team", "-p", "abstain", search], check=True)
    chosen = {"optimizer.lr": 0.002, "optimizer.weight_decay": 1e-05, "method.phi": "exponential"}
    chosen["trainer.max_epochs"] = 2
    arguments = {key: {"value": value} for key, value in chosen.items()}
    service.commands.append({"type": "run", "run_id": "theirs", "program": "", "args": arguments})
    subprocess.run(["wandb", "agent", "--count=1", "team/abstain/search"], check=True, timeout=300)

    (folder,) = Path("runs").iterdir()
    assert "weight_decay: 1.0e-05" in (folder / "config.yaml").read_text()
    metric = service.summaries["theirs"]["selected/val_abstention_loss"]
    assert metric == result_of(folder)["val"]["abstention_loss"]
