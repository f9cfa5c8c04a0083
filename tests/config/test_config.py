import itertools
import shutil
from pathlib import Path

import pytest
import yaml

from abstain.config.identity import default_folder
from abstain.config.layers import SHIPPED, shipped_names
from abstain.config.resolve import resolve
from abstain.data.cache import data_folder

TRAINED = [name for name in shipped_names() if name not in ("scores", "answers")]
NEEDED = {
    "plain": {"cost": 0.1, "data": "mnist"},
    "table": {"cost": "0.1", "data.path": "past.csv", "data.target": "007"},
    "scorecard": {"cost": "0.1", "data.path": "past.csv", "data.target": "label"},
    "text": {"cost": "0.1", "data.path": "past.csv", "data.target": "label"},
    "images": {"cost": "0.1", "data.path": "pictures"},
}


@pytest.mark.parametrize("name", TRAINED)
def test_a_printed_config_resolves_to_itself_and_fetches_nothing(cli, name):
    flags = (f"--{key}={value}" for key, value in NEEDED.get(name, {}).items())
    printed = cli(f"fit --config configs/{name}.yaml --print_config", *flags).ok().out
    Path("again.yaml").write_text(printed)
    assert cli("fit --print_config --config again.yaml").ok().out == printed
    assert not data_folder().exists()
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("name", "cost", "batch_size"),
    [("vehicle", 0.2, 128), ("satimage", 0.1, 128), ("yeast", 0.4, 128), ("cifar_acs", 0.1, 1024)],
)
def test_the_papers_protocol(name, cost, batch_size):
    config = resolve(name, {})
    assert (config["cost"], config["data"]["init_args"]["batch_size"]) == (cost, batch_size)
    assert config["optimizer"]["init_args"] == {"lr": 0.01, "weight_decay": 1e-4}
    assert config["lr_scheduler"]["init_args"] == {"step_size": 10, "gamma": 0.9}
    assert config["trainer"]["max_epochs"] == 200


def test_the_order_of_flags_does_not_matter(cli):
    flags = ["--config vehicle", "--method.phi=exponential", "--method acs"]
    orders = itertools.permutations(flags)
    (printed,) = {cli(f"fit --print_config {' '.join(order)}").ok().out for order in orders}
    arguments = {"phi": "exponential", "psi": "hinge", "alpha": None, "soft_margin": 0}
    assert yaml.safe_load(printed)["method"] == {"class_path": "acs", "init_args": arguments}


@pytest.mark.parametrize(
    ("flags", "phi"),
    [
        ({}, "exponential"),
        ({"method": "mcs"}, "exponential"),
        ({"method": "abstain.MultiplicativeCS"}, "exponential"),
        ({"method": "acs"}, "hinge"),
        ({"method.class_path": "acs"}, "hinge"),
        ({"method.init_args.phi": "logistic"}, "logistic"),
    ],
)
def test_only_naming_another_class_drops_the_arguments(flags, phi):
    Path("mine.yaml").write_text("base: vehicle\nmethod: {init_args: {phi: exponential}}")
    assert resolve("mine.yaml", flags)["method"]["init_args"]["phi"] == phi


def test_bases_merge_in_order_and_are_found_beside_their_file():
    Path("sub").mkdir()
    Path("sub/short.yaml").write_text("trainer: {max_epochs: 3}\nseed: 1\noptimizer: {lr: 1e-3}")
    Path("sub/vehicle.yaml").write_text("base: [vehicle, short.yaml]\nseed: 2")
    config = resolve("sub/vehicle.yaml", {"lr_scheduler": "null"})
    assert (config["cost"], config["seed"], config["trainer"]["max_epochs"]) == (0.2, 2, 3)
    assert config["optimizer"]["init_args"] == {"lr": 1e-3, "weight_decay": 1e-4}
    assert config["lr_scheduler"] is None


@pytest.mark.parametrize("name", TRAINED)
def test_a_copy_of_a_shipped_config_works_elsewhere(name):
    shutil.copy(SHIPPED / f"{name}.yaml", "copy.yaml")
    flags = NEEDED.get(name, {})
    assert resolve("copy.yaml", flags) == resolve(name, flags)


def test_the_default_folder_follows_what_changes_the_numbers():
    def folder(**flags):
        return default_folder("vehicle", resolve("vehicle", flags))

    assert folder() == folder(**{"wandb.enabled": "false", "cost": "0.20", "trainer.devices": "1"})
    assert folder() != folder(**{"optimizer.lr": "0.02"})


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--cost 0.7", "below 0.5 for MCS, got 0.7. For a higher cost, use --method chow."),
        ("--cost -1 --method chow", "cost must be above 0"),
        ("--cost cheap", "cost must be a number or null, got 'cheap'"),
        ("--cost", "--cost needs a value"),
        ("cost=0.1", "expected a flag"),
        ("--sede 1", "Did you mean seed?"),
        ("--seed -1", "seed must be between"),
        ("--method MCs", "Did you mean mcs?"),
        ("--method two-stage", "Did you mean two_stage?"),
        ("--method.alfa 2", "Did you mean method.alpha?"),
        ("--method.alpha big", "method.alpha must be a number or null, got 'big'"),
        ("--method.cost 0.1", "Use --cost"),
        ("--method chow --method.phi hinge", "unknown key 'method.phi'"),
        ("--method nowhere.Loss", "there is no module nowhere"),
        ("--method my_loss.py", "such as my_file.MyClass"),
        ("--method torch.nn.ReLU", "subclass of abstain.Surrogate"),
        ("--model resnet", "--model.backbone"),
        ("--model.backbon mlp", "Did you mean model.backbone?"),
        ("--model.rejector score", "'features', 'scores'"),
        ("--model.backbone resnet", "needs images"),
        ("--model.backbone.hidden [1,", "not valid YAML"),
        ("--data.name vehical", "Did you mean vehicle?"),
        ("--data.val_size 1", "data.val_size must be above 0 and below 1"),
        ("--data.batch_size 0", "at least 1"),
        ("--optimizer adamw", "Did you mean AdamW?"),
        ("--optimizer.lr -1", "Invalid learning rate"),
        ("--lr_scheduler OneCycleLR", "lr_scheduler.max_lr needs a value"),
        ("--trainer.max_epoch 3", "Did you mean trainer.max_epochs?"),
        ("--trainer.max_epochs 0", "at least 1"),
        ("--trainer.max_steps 5", "use --trainer.max_epochs"),
        ("--trainer.precision 8", "bf16-mixed"),
        ("--trainer.accelerator abacus", "abacus"),
        ("--trainer.accelerator cuda --trainer.devices 99", "--trainer flags"),
        ("--trainer.callbacks [lightning.pytorch.callbacks.Nope]", "trainer.callbacks"),
        ("--trainer.accumulate_grad_batches 0", "above 0"),
        ("--lr_scheduler.step_size 0", "at least 1"),
        ("--model.backbone.hidden 64", "a list in brackets"),
        ("--wandb false", "--wandb.enabled"),
        ("--config satimag", "Did you mean satimage?"),
        ("--config missing/file.yaml", "path of a YAML file"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(cli, flags, message):
    cli(f"fit --config vehicle {flags}").refused(message)
    assert not Path("runs").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"cost: 0.1\n  seed: 1", "not valid YAML at line 2"),
        (b"\x80\x81", "not UTF-8"),
        (b"- cost", "keys and values"),
        (b"base: bad.yaml", "its own base"),
        (b"base: vehicle\ntrainr: {}", "Did you mean trainer?"),
        (b"base: vehicle\nrun_dir: here", "--run_dir"),
        (b"", "cost needs a value"),
        (b"cost: 0.1", "data must name a class"),
        (b"cost: 0.1\ndata: uci", "data.name needs a value"),
    ],
)
def test_a_bad_file_gets_one_message(cli, text, message):
    Path("bad.yaml").write_bytes(text)
    cli("fit --config bad.yaml").refused(message)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, (1, 0.8, "scores", False)),
        ({"method.soft_margin": 0.5}, (1, 0.5, "scores", False)),
        ({"mend.enabled": False}, (0, 0, "auto", False)),
        ({"mend.enabled": False, "method.floor": 2}, (2, 0, "auto", False)),
        ({"mend.enabled": True}, (0, 0, "auto", True)),
        ({"method": "acs"}, (None, 0, "auto", True)),
    ],
)
def test_the_flagship_has_a_floor_unless_the_user_speaks_of_the_mend(flags, expected):
    config = resolve("cifar_mcs", flags)
    method = config["method"]["init_args"]
    parts = config["model"]["rejector"], config["mend"]["enabled"]
    assert (method.get("floor"), method["soft_margin"], *parts) == expected
