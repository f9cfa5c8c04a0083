"""A user's own classes, by class path."""

import json
import shutil
from importlib.util import find_spec
from pathlib import Path

import pytest

from abstain.config.imports import search_for_trusted
from abstain.runs.run import Run
from tests.conftest import result_of

LOSS = """
from abstain import Surrogate, margin
from shapes import squared

class Mine(Surrogate):
    def __init__(self, cost: float, power: int = 2):
        super().__init__(cost)

    def forward(self, scores, rejector, target):
        return squared(margin(scores, target) - rejector) + self.cost * squared(rejector)
"""
SHAPES = """
from numbers_ import ONE

def squared(t):
    return (ONE - t).relu() ** 2
"""
BACKBONE = """
from torch import nn

class Wide(nn.Sequential):
    def __init__(self, width, act=nn.Tanh, last=nn.ReLU(), pair=(1, 2), limit=float("inf")):
        assert pair == (1, 2)
        super().__init__(nn.LazyLinear(width), act(), last)
"""
CONFIG = """
base: vehicle
method: my_loss.Mine
model:
  backbone: {class_path: my_net.Wide, init_args: {width: 7}}
trainer: {max_epochs: 2}
"""
FIT = "fit --config project/mine.yaml --run_dir run"
TRUST = "--trust my_loss --trust my_net"


@pytest.fixture
def project():
    folder = Path("project")
    folder.mkdir()
    (folder / "my_loss.py").write_text(LOSS)
    (folder / "shapes.py").write_text(SHAPES)
    (folder / "numbers_.py").write_text("ONE = 1\n")
    (folder / "my_net.py").write_text(BACKBONE)
    (folder / "mine.yaml").write_text(CONFIG)
    return folder


def test_files_beside_the_config_work_in_every_command(cli, project):
    table = cli(FIT, "--method.power", 3).ok().out
    assert "my_loss.Mine" in table
    assert Run(Path("run")).model_record().scorer.method["init_args"] == {"power": 3}
    assert cli(f"test run {TRUST}").ok().out == table
    assert cli("fit --config run/config.yaml").ok().out == table


@pytest.mark.parametrize("name", ["my_loss", "my_net", "shapes", "numbers_"])
def test_an_edited_source_is_named(cli, project, name):
    cli(FIT).ok()
    with (project / f"{name}.py").open("a") as file:
        file.write("\nEDITED = True\n")
    cli(FIT).refused(f"the source of {name} has changed")
    cli(f"test run {TRUST}").refused(f"the source of {name} has changed")


def test_a_sent_run_imports_nothing_without_trust(cli, project):
    cli(FIT).ok()
    shutil.copytree(project, ".", dirs_exist_ok=True)
    for path in (*project.glob("*.py"), *Path().glob("*.py")):
        path.write_text("open('imported', 'w')")
    cli("test run").refused(TRUST)
    cli("test run --trust my_loss").refused("add --trust my_net.")
    assert not Path("imported").exists()


@pytest.mark.parametrize(
    "backbone",
    [
        {"class_path": "os.mkdir", "init_args": {"path": "sprung"}},
        {"class_path": "abstain.files.write_atomically", "init_args": {"path": "sprung"}},
        {"class_path": "mlp", "init_args": {"hidden": "{class_path: os.mkdir}"}},
    ],
)
def test_a_forged_description_runs_nothing(cli, backbone):
    cli("fit --config vehicle --trainer.max_epochs 1 --run_dir run").ok()
    path = Path("run/model/model.json")
    stored = json.loads(path.read_text())
    scorer = stored["scorer"] | {"backbone": backbone}
    for forged in (stored | {"scorer": scorer}, scorer | {"format": 1, "data": stored["data"]}):
        path.write_text(json.dumps(forged))
        cli("test run").refused("--trust")
    assert not Path("sprung").exists()


def test_a_runs_import_path_counts_only_for_a_trusted_module_in_it(project):
    search_for_trusted(["torchvision"], [str(project)])
    assert not find_spec("shapes")
    search_for_trusted(["my_loss"], [str(project)])
    assert find_spec("shapes")


def write_loss(body, more=""):
    Path("own.py").write_text(
        "import torch\nfrom abstain import *\nclass Loss(Surrogate):\n"
        f"    def forward(self, scores, rejector, target):\n        return {body}\n{more}"
    )
    return "fit --config vehicle --method own.Loss --trainer.max_epochs 4 --run_dir run"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("(rejector - margin(scores, target)).mean()", "one value for each sample"),
        ("-margin(scores, target)", "define `acceptance(scores, rejector)`"),
        ("(scores.argmax(1) != target).float()", "gives no gradient"),
    ],
)
def test_a_loss_that_cannot_work_says_why(cli, body, message):
    cli(write_loss(body)).refused(message)


def test_an_error_in_the_users_code_keeps_its_traceback(cli):
    with pytest.raises(NameError, match="typo"):
        cli(write_loss("typo"))
    Path("broken.py").write_text("import not_installed")
    with pytest.raises(ModuleNotFoundError, match="not_installed"):
        cli("fit --config vehicle --method broken.Loss")


def test_a_warm_up_stage_takes_its_share_of_the_epochs(cli):
    stages = (
        "    def stages(self):\n        return [Stage(CrossEntropy(0.2), epochs=0.5), Stage(self)]"
    )
    cli(write_loss("(rejector - margin(scores, target)).exp() + (-rejector).exp()", stages)).ok()
    assert [row["stage"] for row in Run(Path("run")).metrics()] == [1, 1, 2, 2, 2, 2]
    assert result_of("run")["epochs"] == 6
