"""Each setting takes effect, or the user is told by name that it does not."""

import inspect
import json
import re
from pathlib import Path

import pytest
import torch
import yaml
from lightning import Trainer

from abstain.config.identity import leaves
from abstain.config.imports import find_class
from abstain.config.layers import shipped_names
from abstain.config.resolve import resolve
from abstain.config.slots import BACKBONE, DATA, METHOD, RISK
from abstain.config.trainer import trainer_signature
from abstain.data.images.embeddings import Embedder
from abstain.runs.run import Run
from abstain.runtime.errors import InputError
from abstain.scoring.scorer import load_module
from abstain.training.parts import make_data
from abstain.training.setup import set_up
from abstain.training.unused import warn_of_unused
from tests import pictures
from tests.conftest import assert_same_numbers, result_of
from tests.saved import saved_outputs
from tests.tables import CASES, customers, fit_command
from tests.training.test_resume import Crash, crash_at

VEHICLE = "fit --config vehicle --trainer.max_epochs 2"
CYCLE = f"{VEHICLE} --optimizer Adam --lr_scheduler OneCycleLR --lr_scheduler.max_lr 0.1"
TABLE = fit_command().replace("--run_dir run", "--trainer.max_epochs 1")
PU = f"{VEHICLE} --pu.positive bus --pu.prior 0.3 --pu.labelled 20 --data.batch_size 16 --method cs"
IMAGES = f"{pictures.FAST} --trainer.max_epochs 1 --data.rows 60"
FOLDER = (
    "fit --config images --data.path pics --cost 0.2 --data.encoder resnet18.a1_in1k "
    "--data.size 32 --trainer.max_epochs 1 --data.folds 2"
)
# For each command, flags to add one at a time.
CHANGES = {
    VEHICLE: "cost=0.3 seed=1 method=acs method.phi=logistic method.psi=logistic method.alpha=3 "
    "method.floor=1 method.soft_margin=0.5 "
    "model.backbone=tablenet model.backbone.hidden=[3] model.backbone.dropout=0.5 model.trees=3 "
    "model.boosting=3 model.linear=true model.kernel=true model.discriminant=true "
    "model.rejector=scores mend.enabled=true mend.cross_entropy=2 mend.fade=true data=synthetic "
    "data.seed=1 data.label_noise=0.2 data.held_out=van expert.classes=van "
    "model.rejector_backbone=mlp model.rejector_gap=true "
    "model.confidence=energy trainer.weight_averaging=1 "
    "data.name=yeast data.batch_size=9 data.val_size=0.3 data.test_size=0.3 optimizer=SGD "
    "optimizer.lr=0.1 lr_scheduler=LinearDecay trainer.max_epochs=1 trainer.precision=64 "
    "optimizer.backbone_lr=0.1 "
    "trainer.test_curves=true trainer.limit_train_batches=1 trainer.min_epochs=2 "
    "trainer.gradient_clip_val=0.01 trainer.gradient_clip_algorithm=value "
    "trainer.accumulate_grad_batches=2 trainer.log_every_n_steps=1 trainer.sync_batchnorm=true",
    f"{VEHICLE} --wandb.enabled false --trainer.accelerator cpu": "wandb.project=p wandb.entity=e "
    "wandb.group=g wandb.timeout=3 trainer.benchmark=true",
    f"{VEHICLE} --mend.enabled true": "mend.cross_entropy=2 mend.fade=true",
    f"{VEHICLE} --method chow": "model.rejector=scores mend.enabled=true "
    "model.rejector_backbone=mlp model.rejector_gap=true",
    f"{VEHICLE} --method cao_gce": "method.power=0.3",
    f"{VEHICLE} --method gamblers": "method.payoff=1.5 method.warm_up=0",
    f"{VEHICLE} --method selectivenet": "method.coverage=0.99 method.penalty=1 method.alpha=0.9",
    f"{VEHICLE} --method sat": "method.momentum=0.1 method.entropy=0.1 method.warm_up=0",
    f"{VEHICLE} --method confidnet": "method.hidden=[8]",
    f"{VEHICLE} --method defer_softmax --expert.classes van": "method.alpha=0 expert.accuracy=0.5",
    f"{VEHICLE} --data synthetic": "data.samples=99 data.classes=3 data.features=3 "
    "data.separation=1",
    CYCLE: "optimizer.lr=0.5 optimizer.betas=[0.5,0.999] lr_scheduler.epochs=9",
    f"{CYCLE} --optimizer SGD": "optimizer.momentum=0.5",
    PU: "pu.positive=van pu.prior=0.4 pu.labelled=30 risk=upu risk.beta=9 risk.gamma=0.1",
    f"{PU} --risk pn --pu.negatives 9": "pu.negatives=20",
    TABLE: "data.path=other.csv data.target=region data.drop=age data.types={age: category} "
    "data.group_column=joined data.time_column=joined data.test_path=other.csv data.folds=3 "
    "data.val_size=0.3 data.sheet=one data.encoding=cp1252 model.trees=2 "
    "model.random_forest=true model.guard=false model.boosting=9 model.linear=true "
    "model.kernel=true model.discriminant=true data.min_rows=1000",
    f"{TABLE} --data.test_path other.csv": "data.test_size=0.3",
    f"{TABLE} --data.path past.parquet": "data.decimal=, data.date_order=dmy data.encoding=utf-8",
    f"{TABLE} --data.path {CASES}/repeated.csv": "data.group_copies=false",
    IMAGES: "model.whitening=false model.identity_init=false model.mirror=false augment.flip=none "
    "augment.translate=1 augment.cutout=3 model.backbone.width=2 model.backbone.residual=true "
    "model.backbone.multipliers=[1] optimizer.filter_lr=0.5 optimizer.momentum=0.1 "
    "data.standardise=false data.train_transform=torch.neg data.test_dataset.rows=30",
    f"{IMAGES} --model.backbone resnet".replace(
        "--model.backbone.multipliers [1,2]", ""
    ): "model.backbone.depth=8",
    FOLDER: "data.size=40",
}
# These change no number, or need hardware or data of their own, and have tests of their own.
ELSEWHERE = """
    costs quicker import_path wandb.enabled data.timeout data.augment data.frozen data.num_workers
    data.dataset data.encoder trainer.compile trainer.enable_progress_bar trainer.limit_val_batches
"""
# Lightning's own, which it is given as they are.
PASSED_ON = """
    accelerator strategy devices num_nodes logger callbacks max_time deterministic inference_mode
    profiler detect_anomaly plugins reload_dataloaders_every_n_epochs enable_model_summary
    model_registry enable_autolog_hparams
"""


def changes_of(command):
    return [each.partition("=")[::2] for each in re.split(r" (?=[\w.]+=)", CHANGES[command])]


def test_every_key_is_tried():
    """A new key fails this, until it has a case in `CHANGES`."""
    config = resolve("mnist_nnpu", {"augment.flip": "random"})
    sections = {key: value for key, value in config.items() if key not in ("optimizer", "data")}
    keys = {key for key, _ in leaves(sections, ())}
    for slot in (METHOD, RISK, BACKBONE, DATA):
        for name in set(slot.builtin) - {"mean"}:
            arguments = set(inspect.signature(find_class(slot, name)).parameters)
            keys |= {f"{slot.key}.{each}" for each in arguments - set(slot.supplied)}
    ours = set(inspect.signature(Trainer).parameters) - set(trainer_signature().refused)
    keys |= {f"trainer.{name}" for name in ours - set(PASSED_ON.split())}
    tried = {key.removesuffix(".rows") for each in CHANGES for key, _ in changes_of(each)}
    passed_on = {f"trainer.{name}" for name in PASSED_ON.split()}
    assert keys - tried - passed_on - set(ELSEWHERE.split()) == set()


def outcome_of(run):
    names = "metrics.csv", "model/weights.safetensors", "outputs/test.safetensors"
    names += ("model/policy.json",)
    classes = json.loads(Path(run, "model/model.json").read_bytes())["data"]["columns"]
    return [Path(run, name).read_bytes() for name in names], classes


@pytest.mark.slow
@pytest.mark.parametrize("command", CHANGES, ids=range(len(CHANGES)))
def test_each_key_changes_the_run_or_is_named(cli, command):
    customers().to_csv("past.csv", index=False)
    customers().to_parquet("past.parquet")
    customers(seed=1).to_csv("other.csv", index=False)
    pictures.save_dataset()
    pictures.save_folder(20)
    cli(f"{command} --run_dir base").ok()
    for key, value in changes_of(command):
        said = cli(f"{command} --run_dir {key}", f"--{key}={value}").ok().err
        named = re.search(rf"warning: {key} .* has no effect", said)
        assert bool(named) == (outcome_of(key) == outcome_of("base")), key


def test_the_warning_gives_the_value_before_a_sweep_trains(cli):
    sweep = CYCLE.replace("fit", "sweep") + " optimizer.lr=0.5,0.1"
    assert "optimizer.lr 0.5 has no effect under OneCycleLR" in cli(f"{sweep} --dry_run").ok().err
    assert (
        "no effect"
        not in cli(
            f"{sweep} --lr_scheduler LinearDecay --dry_run".replace("--lr_scheduler.max_lr 0.1", "")
        )
        .ok()
        .err
    )


@pytest.mark.parametrize("name", sorted(set(shipped_names()) - {"scores", "answers"}))
def test_our_own_configs_give_no_such_warning(name, recwarn):
    tables = ("table", "text", "scorecard")
    flags = {"cost": 0.1, "data.path": "x"} if name in (*tables, "images") else {}
    flags |= {"data.target": "y"} if name in tables else {}
    flags |= {"cost": 0.1, "data": "mnist"} if name == "plain" else {}
    for method in [name] if name == "scorecard" else ["mcs", "chow"]:
        warn_of_unused(resolve(name, flags | {"method": method}), asked=[*flags, "method"])
    assert not recwarn.list


def test_flags_that_a_command_cannot_use_are_named(cli):
    cli(f"{VEHICLE} --run_dir run").ok()
    assert "sheet a has no effect" in cli("certify run --max_error 0.5 --sheet a").ok().err
    cli("certify run --max_rejection 0.5").ok()
    assert "devices 2 has no effect" in cli("test run --certified --trainer.devices 2").ok().err


def test_images_are_embedded_where_the_trainer_says(monkeypatch):
    pictures.save_folder(20)
    devices = []

    def embed(self, paths, _):
        devices.append(self.device.type)
        return torch.rand(len(paths), 4)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(Embedder, "embed", embed)
    for accelerator in ("cpu", "auto"):
        flags = {"cost": 0.1, "data.path": "pics", "trainer.accelerator": accelerator}
        make_data(resolve("images", flags)).load()
    assert devices == ["cpu", "cuda"]


def with_callback(name, **arguments):
    callback = {"class_path": f"lightning.pytorch.callbacks.{name}", "init_args": arguments}
    Path("own.yaml").write_text(
        yaml.dump({"base": "vehicle", "trainer": {"callbacks": [callback]}})
    )
    return "fit --config own.yaml --trainer.max_epochs 4"


def test_a_moving_average_is_the_model_and_survives_a_crash(cli, monkeypatch):
    command = f"{with_callback('EMAWeightAveraging', decay=0.9)} --method ce"
    cli(f"{command} --run_dir whole").ok()
    result = result_of("whole")
    judged = Run(Path("whole")).metrics()[result["selected_epochs"][0] - 1]
    assert result["val"]["abstention_loss"] == pytest.approx(judged["val_abstention_loss"])
    outputs = saved_outputs(Run(Path("whole")), "val")
    loss = torch.nn.functional.cross_entropy(outputs.scores, outputs.target)
    assert float(loss) == pytest.approx(judged["val_surrogate_loss"], rel=1e-5)

    with monkeypatch.context() as patch:
        crash_at(patch, "save_checkpoint", 3)
        with pytest.raises(Crash):
            cli(f"{command} --run_dir broken")
    cli(f"{command} --run_dir broken").ok()
    assert_same_numbers("whole", "broken")


def test_a_stochastic_average_is_the_model(cli):
    command = with_callback("StochasticWeightAveraging", swa_lrs=0.01, swa_epoch_start=2)
    cli(f"{command} --run_dir run").ok()
    saved = torch.load("run/checkpoints/stage1/last.ckpt", weights_only=True)["callbacks"]
    average = saved["StochasticWeightAveraging"]["average_model_state"]
    kept = load_module(Run(Path("run"))).network.predictor.head.weight
    assert torch.equal(kept, average["network.predictor.head.weight"])


def test_an_early_stop_while_all_is_refused_gets_a_word(cli):
    command = with_callback("EarlyStopping", monitor="val_abstention_loss", patience=1)
    flags = "--data.name yeast --cost 0.1 --trainer.max_epochs 30"
    assert "still refuses everything" in cli(f"{command} {flags}").ok().err


def test_a_users_loss_is_mended_only_if_asked(cli):
    Path("own.py").write_text("from abstain import AdditiveCS\nclass Mine(AdditiveCS): ...")
    customers().to_csv("past.csv", index=False)
    assert "cross-entropy term" not in cli(fit_command(more="--method own.Mine")).ok().out
    asked = fit_command(
        more="--method own.Mine --mend.enabled true --model.guard false", run="mended"
    )
    assert "cross-entropy term" in cli(asked).ok().out


def backbone(name, **arguments):
    pictures.save_dataset()
    flags = {"data": "pictures.stripes", "model.backbone": name}
    config = resolve("vehicle", flags | {f"model.backbone.{k}": v for k, v in arguments.items()})
    return set_up(config, make_data(config)).model.network.predictor


def test_a_librarys_network_gives_its_features():
    assert backbone("torchvision.models.resnet18").head.in_features == 512
    assert backbone("torchvision.models.resnet18", num_classes="7").head.in_features == 7
    assert backbone("torchvision.models.shufflenet_v2_x0_5").head.in_features == 1024
    made = backbone("timm.create_model", model_name="resnet10t", drop_rate="0.25")
    assert (made.head.in_features, made.backbone.drop_rate) == (512, 0.25)
    with pytest.raises(InputError, match=r"model\.backbone\.drop_rat:"):
        backbone("timm.create_model", model_name="resnet10t", drop_rat="0.25")
    with pytest.raises(InputError, match=r"cannot take inputs of shape \[3, 12, 12\]"):
        backbone("timm.create_model", model_name="test_vit")
