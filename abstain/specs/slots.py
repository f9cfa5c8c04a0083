"""The places in a config that name a class, and the short names of the built-in ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Slot:
    """
    Args:
        key: its place in the config.
        base: the path of the class that it must derive from, if any.
        supplied: the arguments that the run gives where the class takes them, and how a user
            sets each instead.
        builtin: short name → path.
        library: a module whose classes go by their bare names.
    """

    key: str
    base: str | None = None
    supplied: Mapping[str, str] = field(default_factory=dict)
    builtin: Mapping[str, str] = field(default_factory=dict)
    library: str | None = None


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
        "gamblers": "abstain.Gamblers",
        "margin": "abstain.losses.baselines.MarginThreshold",
        "auto": "abstain.losses.auto.Auto",
    },
)
RISK = Slot(
    "risk",
    supplied={"prior": "Use --pu.prior."},
    builtin={
        "mean": "abstain.losses.risks.mean_risk",
        "upu": "abstain.UnbiasedPU",
        "nnpu": "abstain.NonNegativePU",
        "pn": "abstain.losses.pu.PN",
    },
)
BACKBONE = Slot(
    "model.backbone",
    base="torch.nn.Module",
    supplied={
        "input_shape": "It comes from the data.",
        "edges": "They come from the data.",
        "encoder": "Use --data.encoder.",
        "variant": "An ensemble trains each of them.",
    },
    builtin={
        "mlp": "abstain.models.backbones.MLP",
        "tablenet": "abstain.models.tables.TableNet",
        "pretrained": "abstain.models.pretrained.Pretrained",
        "resnet": "abstain.models.backbones.ResNet",
        "convnet": "abstain.models.backbones.ConvNet",
        "airbench": "abstain.models.backbones.AirbenchNet",
    },
)
DATA = Slot(
    "data",
    base="abstain.data.module.DataModule",
    supplied={"seed": "Use --seed.", "positive": "Use --pu.positive."},
    builtin={
        "cifar10": "abstain.data.cifar.CIFAR10",
        "mnist": "abstain.data.mnist.MNIST",
        "uci": "abstain.data.uci.UCI",
        "synthetic": "abstain.data.synthetic.Synthetic",
        "table": "abstain.data.table.Table",
        "images": "abstain.data.images.Images",
        "dataset": "abstain.data.datasets.DatasetModule",
    },
)
# Their arguments are paths and a user's own words, and never name code.
OWN_DATA = ("table", "images")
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


def short_name(path: str) -> str:
    """The one spelling of a class under which configs compare and store it."""
    for slot in (METHOD, RISK, BACKBONE, DATA, OPTIMIZER, LR_SCHEDULER):
        module, _, name = path.rpartition(".")
        if module == slot.library:
            return name
        for short, full in slot.builtin.items():
            if path == full:
                return short
    return path
