"""A model: a network, its method, and the plain description from which both are built."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

from torch import Tensor, nn

from abstain.config import Spec
from abstain.config.arguments import build, takes
from abstain.config.imports import find_class
from abstain.config.slots import BACKBONE, METHOD
from abstain.data.schema import Schema
from abstain.losses.surrogate import Surrogate
from abstain.models.convolutions import Whitening
from abstain.models.ensemble import Ensemble
from abstain.models.forests import Forests
from abstain.models.libraries import naming_input_size, remove_classifier
from abstain.models.network import Network, RejectorKind, Standardise, count_features
from abstain.models.pretrained import Pretrained
from abstain.runtime.errors import InputError

DECISION_RULE = "predict the class with the top score; abstain where the method's acceptance <= 0"


@dataclass(frozen=True)
class Description:
    method: Spec
    cost: float
    backbone: Spec
    rejector: RejectorKind | None
    data: Schema
    folds: int = 0  # of an ensemble
    trees: int = 0  # in the forest of each fold
    whitening: bool = False
    mirror: bool = False
    headless: bool = False  # whether a library's network loses its own classifier
    features: int = 0  # the backbone's width, where the inputs have no fixed shape to find it by
    rows: int = 0  # of the data, for a method that keeps state for each

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "decision_rule": DECISION_RULE}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Description":
        given = {field.name: saved[field.name] for field in fields(cls) if field.name in saved}
        given["data"] = Schema(**saved["data"])
        return cls(**given)


class Model(nn.Module):
    """A network and its method. Its `state_dict` is all that training adds to the description."""

    def __init__(
        self, description: Description, network: Network | None = None, example: Any = None
    ) -> None:
        """`example` is a batch of real inputs, where the schema cannot make one up."""
        super().__init__()
        self.description = description
        self.surrogate: Surrogate = build(METHOD, description.method, cost=description.cost)
        self.network: Network | Ensemble = network or _make_network(description, example)
        if isinstance(self.network, Network):
            self.network.equip(self.surrogate, description.rows)
        self.encoder: Pretrained | None = None

    def add_encoder(self) -> Pretrained | None:
        """Attach the frozen encoder, if the inputs are its embeddings. Training needs none."""
        if shape := self.description.data.embedded_from:
            self.encoder = Pretrained(shape, self.description.data.encoder)
        return self.encoder

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Map inputs as a caller gives them to the scores [B, K] and the acceptance [B]."""
        scores, rejector, _ = self.network(self.encoder(inputs / 255) if self.encoder else inputs)
        return scores, self.surrogate.acceptance(scores, rejector)


def _make_network(description: Description, example: Any) -> Network | Ensemble:
    data, backbone = description.data, description.backbone
    target = find_class(BACKBONE, backbone["class_path"])
    if not data.input_shape and takes(target, "input_shape"):
        raise InputError(
            f"the backbone {backbone['class_path']} needs inputs that are one tensor of a fixed "
            "shape, and the data's are not. Give a backbone of your own that takes them."
        )

    def member(**variant: int) -> Network:
        shape: Sequence[int] = tuple(data.input_shape)
        preprocess: nn.Module = nn.Identity()
        if data.mean and data.std:
            preprocess = Standardise(data.mean, data.std)
        if description.whitening:
            whitening = Whitening(shape)
            preprocess, shape = nn.Sequential(preprocess, whitening), whitening.output_shape
        known = {"input_shape": shape, "edges": data.edges, "encoder": data.encoder}

        def make_backbone() -> tuple[nn.Module, int]:
            made = build(BACKBONE, backbone, **known, **variant)
            if description.headless:
                remove_classifier(made)
            with naming_input_size(made, shape):
                if not shape and example is None:
                    return made, description.features
                return made, count_features(made, preprocess(data.example()) if shape else example)

        classes = len(data.classes)
        return Network(make_backbone, preprocess, classes, description.rejector, description.mirror)

    if not description.folds:
        return member()
    variants = getattr(target, "variants", 1)
    members = [member(variant=n) for _ in range(description.folds) for n in range(variants)]
    forests = Forests(description.trees, len(data.classes)) if description.trees else None
    return Ensemble(members, variants, forests)
