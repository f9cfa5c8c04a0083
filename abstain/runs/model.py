"""A model: a network, its method, and the plain description from which both are built."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, cast

import torch
from torch import Tensor, nn

from abstain.config import Config, Spec
from abstain.config.arguments import build, takes
from abstain.config.imports import find_class
from abstain.config.live import shown_name
from abstain.config.slots import BACKBONE, CONFIDENCE, METHOD
from abstain.data.schema import example_inputs
from abstain.decisions import GUARDED
from abstain.decisions.costs import Costs, Prices
from abstain.ensemble.blend import DeepEnsemble, Ensemble
from abstain.losses.batch import Output
from abstain.losses.confidence import log_odds
from abstain.losses.surrogate import Sizes, Surrogate
from abstain.metrics.summary import Outputs
from abstain.networks.calibration import Calibration
from abstain.networks.confidence import ConfidenceRule
from abstain.networks.convolutions import Whitening
from abstain.networks.encoders import Encoder
from abstain.networks.guard import Guard
from abstain.networks.libraries import naming_input_size, remove_classifier
from abstain.networks.network import Network, RejectorKind, Standardise, count_features
from abstain.networks.pretrained import Pretrained
from abstain.networks.scores import GivenScores
from abstain.runs.members import other_members
from abstain.runtime.errors import InputError
from abstain.tables.schema import Schema

DECISION_RULE = "predict the class with the top score; abstain where the method's acceptance <= 0"
_OF_RAW_LOGITS = ("max_logit", "energy")
_PRICED_RULE = "answer the class of least expected cost; abstain where a review costs no more"
AnyNetwork = Network | Ensemble | DeepEnsemble | GivenScores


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
    boosting: int = 0  # the most rounds in each fold
    linear: bool = False
    kernel: bool = False
    discriminant: bool = False
    whitening: bool = False
    mirror: bool = False
    headless: bool = False  # whether a library's network loses its own classifier
    features: int = 0  # the backbone's width, where the inputs have no fixed shape to find it by
    rows: int = 0  # of the data, for a method that keeps state for each
    costs: dict[str, Any] | None = None  # if given, `cost` is only what the method is built with
    calibrated: bool = False  # whether a `Calibration` follows the method's own probabilities
    expert: bool = False  # whether a deferred row goes to one who may err
    confidence: str | None = None  # a post-hoc score that decides in the place of the method
    guard: bool = False  # whether unfamiliar rows go to review
    threshold: float = 0.0  # on the acceptance, where an update has moved it
    members: tuple["Description", ...] = ()  # of a deep ensemble

    def specs(self) -> list[Spec]:
        """Return all that building the model may import."""
        score = [{"class_path": self.confidence}] if self.confidence else []
        theirs = (spec for member in self.members for spec in member.specs())
        return [self.method, self.backbone, *score, *theirs]

    def to_json(self) -> dict[str, Any]:
        priced = Costs.of(vars(self)).decides
        return {**asdict(self), "decision_rule": _PRICED_RULE if priced else DECISION_RULE}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Description":
        given = {field.name: saved[field.name] for field in fields(cls) if field.name in saved}
        given["data"] = Schema(**saved["data"])
        given["members"] = tuple(map(cls.from_json, saved.get("members", ())))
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
        self.network: AnyNetwork = network or _make_network(description, example)
        if isinstance(self.network, Network):
            self.network.equip(self.surrogate, description.rows)
        else:
            self.surrogate.build_state(Sizes(len(description.data.classes), 0, description.rows))
        self.encoder: Encoder | None = None
        self.confidence: ConfidenceRule | None = None
        self.guard: Guard | None = None
        classes = description.data.classes
        self.calibration = Calibration(len(classes)) if description.calibrated else None
        self.prices = Prices(Costs.of(vars(description)), classes, len(classes))

    def add_encoder(self) -> None:
        """Attach any frozen encoder, still to be loaded. Training needs none."""
        if (data := self.description.data).text:
            from abstain.data.tabular.ngrams import text_encoder  # which needs pandas

            self.encoder = text_encoder(data)
        elif data.embedded_from:
            self.encoder = Pretrained(data.embedded_from, data.encoder)

    def add_rule(self) -> None:
        """Attach any post-hoc score and guard, still to be loaded. Training needs neither."""
        if name := self.description.confidence:
            self.confidence = confidence_rule(name)
        if self.description.guard:
            self.guard = Guard(direction=self.description.data.embeds_images)

    def embedded(self, inputs: Tensor) -> Tensor:
        """Turn a caller's inputs into the network's, with any n-grams for a linear member."""
        if not self.encoder:
            return inputs
        embedded = self.encoder.embed(inputs)
        return (
            embedded
            if self.description.linear
            else embedded[:, : self.description.data.input_shape[0]]
        )

    def output(self, inputs: Tensor, network: Callable[[Tensor], Output] | None = None) -> Output:
        """Return the network's output with any calibration. A quicker `network` may stand in."""
        output = (network or self.network)(inputs)
        return Output(self._calibrated(output.scores), *output[1:])

    def forward(
        self, inputs: Tensor, network: Callable[[Tensor], Output] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Map inputs as a caller gives them to the scores [B, K] and the acceptance [B]."""
        return self.decide(self.embedded(inputs), network)

    def decide(
        self, inputs: Tensor, network: Callable[[Tensor], Output] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Do the same for the network's own inputs."""
        scores, rejector, features = self.output(inputs, network)
        acceptance = (
            self.confidence(scores, features) if self.confidence else self._accept(scores, rejector)
        )
        if self.description.threshold:
            acceptance = acceptance - self.description.threshold
        return scores, acceptance.masked_fill(
            self.guard(inputs), GUARDED
        ) if self.guard else acceptance

    def _accept(self, scores: Tensor, rejector: Tensor) -> Tensor:
        if self.calibration:  # which has taken in whatever the method has tuned
            return log_odds(scores) + torch.logit(self.surrogate.cost)
        return self.surrogate.acceptance(scores, rejector)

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
            if not self.prices.costs.decides:
                acceptance = self._accept(scores, scores.new_zeros(len(scores)))
                return replace(outputs.ranked_by(acceptance), scores=scores, amounts=None)
            answer, acceptance = self.prices.choose(scores, outputs.amounts)
            amounts = outputs.amounts if self.prices.costs.columns else None
            return replace(
                outputs.ranked_by(acceptance), scores=scores, answer=answer, amounts=amounts
            )

        return {name: settle(outputs) for name, outputs in splits.items()}

    def choices(self) -> list[str]:
        """Say what was chosen on validation data, a sentence each."""
        guarded = "A guard sends unfamiliar rows to review. --model.guard false turns it off."
        blend = (
            [self.network.choice()]
            if isinstance(self.network, Ensemble) and self.network.others
            else []
        )
        return [*blend, *self._rule_choices(), *[guarded] * bool(self.guard)]

    def _rule_choices(self) -> list[str]:
        if not self.calibration:
            return [self.confidence.choice()] if self.confidence else self.surrogate.choices()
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


def confidence_rule(name: str) -> ConfidenceRule:
    return ConfidenceRule(shown_name(name), find_class(CONFIDENCE, name))


def why_not(rule: ConfidenceRule, description: Description, exact: bool) -> str | None:
    """Say why a score cannot be had for this model. `exact` says that its labels are true."""
    if rule.needs_network and (description.folds or description.members or description.data.scores):
        kind = "a run from scores has" if description.data.scores else "an ensemble has"
        return f"{kind} no one network's features"
    if rule.name in _OF_RAW_LOGITS and (description.calibrated or description.members):
        return "the run keeps probabilities, not logits"
    if "train_target" in rule.asks and not exact:
        return "PU data has no true classes"
    return None


def check_confidence(description: Description, exact: bool) -> None:
    """Refuse a post-hoc score that cannot be this model's rule."""
    if not (name := description.confidence):
        return
    priced = "it decides by calibrated probabilities and their expected cost"
    reason = priced if description.calibrated else None
    if reason := reason or why_not(confidence_rule(name), description, exact):
        raise InputError(f"the score {shown_name(name)} cannot be this run's rule: {reason}.")


def method_cost(config: Config) -> float:
    """Return the `cost` to build a method with. Where the costs have no ratio, it has no effect."""
    if "costs" not in config:
        return float(config["cost"])
    return 0.25 if (costs := Costs.of(config)).decides else costs.ratio or 0.0


def _make_network(description: Description, example: Any) -> AnyNetwork:
    data, backbone = description.data, description.backbone
    if data.scores:
        return GivenScores(len(data.classes), **data.scores)
    if description.members:
        return DeepEnsemble([Model(member) for member in description.members])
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
                return made, count_features(
                    made, preprocess(example_inputs(data)) if shape else example
                )

        classes = len(data.classes)
        return Network(make_backbone, preprocess, classes, description.rejector, description.mirror)

    if not description.folds:
        return member()
    variants = getattr(target, "variants", 1)
    members = [member(variant=n) for _ in range(description.folds) for n in range(variants)]
    forests = description.trees, description.random_forest
    others = other_members(
        data,
        *forests,
        description.boosting,
        description.linear,
        description.kernel,
        description.discriminant,
    )
    return Ensemble(members, variants, data.input_shape[0], others)
