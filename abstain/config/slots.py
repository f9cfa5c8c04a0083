"""The config keys that name a class, and the short names of the built-in classes."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace


@dataclass(frozen=True)
class Slot:
    """A config key that names a class.

    Args:
        key: the dotted key, such as `model.backbone`.
        base: the import path of the class that the named class must derive from, if any.
        supplied: the arguments that the run itself passes to a class that takes them. Each maps to
            a hint for a user who tries to set it.
        builtin: the import path of each built-in class, by its short name.
        unlisted: the same for the classes that only work within a recipe of ours.
        library: a module whose classes can be named without the module's path.
    """

    key: str
    base: str | None = None
    supplied: Mapping[str, str] = field(default_factory=dict)
    builtin: Mapping[str, str] = field(default_factory=dict)
    unlisted: Mapping[str, str] = field(default_factory=dict)
    library: str | None = None


# A run that is fitted to another model's scores has this name as its data, method and backbone.
SCORES = "scores"
ANSWERS = "answers"  # the same for a language model's answers
UNTRAINED = (SCORES, ANSWERS)  # the kinds of data that hold another model's outputs
SCORECARD = "scorecard"  # the method of the recipe of that name
METHOD = Slot(
    "method",
    base="abstain.Surrogate",
    supplied={"cost": "Use --cost."},
    builtin={
        "mcs": "abstain.MultiplicativeCS",
        "acs": "abstain.AdditiveCS",
        "ce": "abstain.CrossEntropy",
        "cs": "abstain.CrammerSinger",
        "ramaswamy": "abstain.Ramaswamy",
        "two_stage": "abstain.TwoStage",
        "chow": "abstain.Chow",
        "mao_single": "abstain.MaoSingle",
        "mozannar_sontag": "abstain.MozannarSontag",
        "cao_gce": "abstain.CaoGCE",
        "cost_sensitive": "abstain.CostSensitive",
        "one_vs_all": "abstain.OneVsAll",
        "fenchel_young": "abstain.FenchelYoung",
        "gamblers": "abstain.Gamblers",
        "margin": "abstain.MarginThreshold",
        "auto": "abstain.Auto",
        "selectivenet": "abstain.SelectiveNet",
        "sat": "abstain.SelfAdaptive",
        "confidnet": "abstain.ConfidNet",
        "defer_softmax": "abstain.SoftmaxDeferral",
        "defer_ova": "abstain.OneVsAllDeferral",
        "defer_plugin": "abstain.PlugInDeferral",
    },
    unlisted={SCORECARD: "abstain.losses.scorecard.Scorecard"},
)
_CONFIDENCES = "softmax margin entropy doctor max_logit energy pnorm mahalanobis knn sirc"
CONFIDENCE = Slot(
    "model.confidence",
    builtin={name: f"abstain.confidence.{name}" for name in _CONFIDENCES.split()},
)
RISK = Slot(
    "risk",
    supplied={"prior": "Use --pu.prior."},
    builtin={
        "mean": "abstain.losses.risks.mean_risk",
        "upu": "abstain.UnbiasedPU",
        "nnpu": "abstain.NonNegativePU",
        "pn": "abstain.losses.risks.PN",
    },
)
BACKBONE = Slot(
    "model.backbone",
    base="torch.nn.Module",
    supplied={
        "input_shape": "It comes from the data.",
        "edges": "They come from the data.",
        "encoder": "Use --data.encoder.",
        "text_schema": "It comes from the data.",
        "variant": "An ensemble trains each of them.",
    },
    builtin={
        "mlp": "abstain.networks.backbones.MLP",
        "linear": "abstain.networks.backbones.Linear",
        "tablenet": "abstain.networks.tables.TableNet",
        "pretrained": "abstain.networks.pretrained.Pretrained",
        "pretrained_text": "abstain.networks.text.PretrainedText",
        "resnet": "abstain.networks.backbones.ResNet",
        "convnet": "abstain.networks.backbones.ConvNet",
        "airbench": "abstain.networks.backbones.AirbenchNet",
    },
)
REJECTOR_BACKBONE = replace(BACKBONE, key="model.rejector_backbone")
DATA = Slot(
    "data",
    base="lightning.LightningDataModule",
    supplied={"seed": "Use --seed, or --data.seed.", "positive": "Use --pu.positive."},
    builtin={
        "cifar10": "abstain.data.public.cifar.CIFAR10",
        "mnist": "abstain.data.public.mnist.MNIST",
        "uci": "abstain.data.public.uci.UCI",
        "synthetic": "abstain.data.public.synthetic.Synthetic",
        "table": "abstain.data.tabular.table.Table",
        "images": "abstain.data.images.folder.Images",
        "dataset": "abstain.data.datasets.DatasetModule",
    },
)
DATASET = Slot("data.dataset")
TEST_DATASET = Slot("data.test_dataset")
OPTIMIZER = Slot(
    "optimizer",
    base="torch.optim.Optimizer",
    supplied={"params": "They come from the network."},
    builtin={"MuonAdamW": "abstain.training.muon.MuonAdamW"},
    library="torch.optim",
)
LR_SCHEDULER = Slot(
    "lr_scheduler",
    base="torch.optim.lr_scheduler.LRScheduler",
    supplied={"optimizer": "Use --optimizer.", "total_steps": "Use --trainer.max_epochs."},
    builtin={"LinearDecay": "abstain.training.muon.LinearDecay"},
    library="torch.optim.lr_scheduler",
)


# A stored config may name a built-in class by the path that it had in an earlier release.
MOVED = {
    "abstain.data.cifar.CIFAR10": DATA.builtin["cifar10"],
    "abstain.data.images.Images": DATA.builtin["images"],
    "abstain.data.mnist.MNIST": DATA.builtin["mnist"],
    "abstain.data.synthetic.Synthetic": DATA.builtin["synthetic"],
    "abstain.data.table.Table": DATA.builtin["table"],
    "abstain.data.uci.UCI": DATA.builtin["uci"],
    "abstain.losses.auto.Auto": METHOD.builtin["auto"],
    "abstain.losses.baselines.MarginThreshold": METHOD.builtin["margin"],
    "abstain.losses.pu.NonNegativePU": RISK.builtin["nnpu"],
    "abstain.losses.pu.PN": RISK.builtin["pn"],
    "abstain.losses.pu.UnbiasedPU": RISK.builtin["upu"],
    "abstain.models.backbones.AirbenchNet": BACKBONE.builtin["airbench"],
    "abstain.models.backbones.ConvNet": BACKBONE.builtin["convnet"],
    "abstain.models.backbones.MLP": BACKBONE.builtin["mlp"],
    "abstain.models.backbones.ResNet": BACKBONE.builtin["resnet"],
    "abstain.models.pretrained.Pretrained": BACKBONE.builtin["pretrained"],
    "abstain.models.tables.TableNet": BACKBONE.builtin["tablenet"],
}


def short_name(path: str) -> str:
    """Return the canonical name of a class: its short name if it has one, otherwise `path`.

    Configs store and compare classes under this name.
    """
    for slot in (METHOD, RISK, BACKBONE, DATA, OPTIMIZER, LR_SCHEDULER):
        module, _, name = path.rpartition(".")
        if module == slot.library:
            return name
        for short, full in {**slot.builtin, **slot.unlisted}.items():
            if MOVED.get(path, path) == full:
                return short
    return path
