"""A model: a network, its method, and the plain description from which both are built."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, cast

from torch import Tensor, nn

from abstain.config import Config, Spec
from abstain.config.arguments import build, takes
from abstain.config.imports import find_class
from abstain.config.slots import BACKBONE, METHOD
from abstain.data.schema import Schema
from abstain.decisions.costs import Costs, Prices
from abstain.losses.surrogate import Surrogate
from abstain.metrics.summary import Outputs
from abstain.models.calibration import Calibration
from abstain.models.convolutions import Whitening
from abstain.models.ensemble import Ensemble
from abstain.models.forests import Forests
from abstain.models.libraries import naming_input_size, remove_classifier
from abstain.models.network import Network, RejectorKind, Standardise, count_features
from abstain.models.pretrained import Pretrained
from abstain.models.scores import GivenScores
from abstain.runtime.errors import InputError

DECISION_RULE = "predict the class with the top score; abstain where the method's acceptance <= 0"
_PRICED_RULE = "answer the class of least expected cost; abstain where a review costs no more"


@dataclass(frozen=True)
class Description:
    method: Spec
    cost: float
    backbone: Spec
    rejector: RejectorKind | None
    data: Schema
    folds: int = 0  # of an ensemble
    trees: int = 0  # in the forest of each fold
    random_forest: bool = False  # whether a second one cuts at exact thresholds
    whitening: bool = False
    mirror: bool = False
    headless: bool = False  # whether a library's network loses its own classifier
    features: int = 0  # the backbone's width, where the inputs have no fixed shape to find it by
    rows: int = 0  # of the data, for a method that keeps state for each
    costs: dict[str, Any] | None = None  # if given, `cost` is only what the method is built with
    calibrated: bool = False  # whether a `Calibration` follows the method's own probabilities

    def to_json(self) -> dict[str, Any]:
        priced = not Costs.of(vars(self)).ratio
        return {**asdict(self), "decision_rule": _PRICED_RULE if priced else DECISION_RULE}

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
        self.network: Network | Ensemble | GivenScores = network or _make_network(
            description, example
        )
        if isinstance(self.network, Network):
            self.network.equip(self.surrogate, description.rows)
        self.encoder: Pretrained | None = None
        classes = description.data.classes
        self.calibration = Calibration(len(classes)) if description.calibrated else None
        self.prices = Prices(Costs.of(vars(description)), classes, len(classes))

    def add_encoder(self) -> Pretrained | None:
        """Attach the frozen encoder, if the inputs are its embeddings. Training needs none."""
        if shape := self.description.data.embedded_from:
            self.encoder = Pretrained(shape, self.description.data.encoder)
        return self.encoder

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Map inputs as a caller gives them to the scores [B, K] and the acceptance [B]."""
        scores, rejector, _ = self.network(self.encoder(inputs / 255) if self.encoder else inputs)
        scores = self._calibrated(scores)
        return scores, self.surrogate.acceptance(scores, rejector)

    def log_probabilities(self, scores: Tensor) -> Tensor | None:
        """Return ln p from the scores that `forward` gives, or None if the method has none."""
        return scores if self.calibration else self.surrogate.log_probabilities(scores)

    def settled(self, splits: dict[str, Outputs], fit: bool) -> dict[str, Outputs]:
        """Apply any calibration and prices to the network's outputs. With `fit`, fit it first."""
        if not (self.calibration and splits):
            return splits
        if fit:
            val = splits["val"]
            self.calibration.fit(
                cast(Tensor, self.surrogate.log_probabilities(val.scores)), val.target
            )

        def settle(outputs: Outputs) -> Outputs:
            scores = self._calibrated(outputs.scores)
            if self.prices.costs.ratio:
                acceptance = self.surrogate.acceptance(scores, scores.new_zeros(len(scores)))
                return replace(outputs, scores=scores, acceptance=acceptance, amounts=None)
            answer, acceptance = self.prices.choose(scores, outputs.amounts)
            amounts = outputs.amounts if self.prices.costs.columns else None
            return replace(
                outputs, scores=scores, acceptance=acceptance, answer=answer, amounts=amounts
            )

        return {name: settle(outputs) for name, outputs in splits.items()}

    def choices(self) -> list[str]:
        """Say what was chosen on validation data, a sentence each."""
        if not self.calibration:
            return self.surrogate.choices()
        return [
            "Each class's probability is calibrated on held-out rows. The model gives the answer "
            "of least expected cost, unless a review is cheaper."
        ]

    def _calibrated(self, scores: Tensor) -> Tensor:
        return (
            self.calibration(self.surrogate.log_probabilities(scores))
            if self.calibration
            else scores
        )


def method_cost(config: Config) -> float:
    """Return the `cost` to build a method with. Where the costs have no ratio, it has no effect."""
    return float(Costs.of(config).ratio or 0.25 if "costs" in config else config["cost"])


def _make_network(description: Description, example: Any) -> Network | Ensemble | GivenScores:
    data, backbone = description.data, description.backbone
    if data.scores:
        return GivenScores(len(data.classes), **data.scores)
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
    kinds = (False, True)[: 1 + description.random_forest] if description.trees else ()
    forests = (Forests(description.trees, len(data.classes), exact) for exact in kinds)
    return Ensemble(members, variants, *forests)
