"""A scorer as a torch module: a network with its method, built from a run's record."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from torch import Tensor, nn
from torch.nn import functional as F

from abstain.config import Config, Spec
from abstain.config.arguments import build, takes
from abstain.config.imports import find_class
from abstain.config.scorecard import is_scorecard
from abstain.config.slots import BACKBONE, METHOD, REJECTOR_BACKBONE, Slot
from abstain.data.schema import example_inputs
from abstain.decisions.costs import Costs
from abstain.ensembles.blend import Blend
from abstain.ensembles.catalogue import other_members
from abstain.losses.batch import Output
from abstain.losses.scorecard import Scorecard
from abstain.losses.surrogate import Sizes, Surrogate
from abstain.networks.calibration import CalibrationLayer
from abstain.networks.convolutions import Whitening
from abstain.networks.encoders import Encoder
from abstain.networks.heads import GapPlace
from abstain.networks.hugging_face import as_backbone
from abstain.networks.libraries import naming_input_size, remove_classifier
from abstain.networks.network import Network, Standardise, count_features
from abstain.networks.pretrained import Pretrained
from abstain.runs.records import (
    BlendRecord,
    MeanMemberRecord,
    MeanRecord,
    ModelRecord,
    NetworkRecord,
    networks_of,
)
from abstain.runtime.errors import InputError
from abstain.scoring.mean import MeanMember, MeanOfRuns
from abstain.scoring.post_hoc import PostHocScore
from abstain.tables.schema import Schema

AnyNetwork = Network | Blend | MeanOfRuns
_TABLE_BACKBONES = ("linear", "mlp", "tablenet")  # these can read any number as one more column


class ScoringModule(nn.Module):
    """Maps inputs to logits and a confidence. Its `state_dict` is a run's weights.

    Args:
        network: one that exists already, in the place of a new one.
        example: a batch of real inputs, where the schema has no shape to make one from.
    """

    def __init__(
        self, record: ModelRecord, network: AnyNetwork | None = None, example: Any = None
    ) -> None:
        super().__init__()
        self.record = record
        scorer = record.scorer
        described = networks_of(scorer)[0]
        method = {"class_path": "chow", "init_args": {}}
        if not isinstance(scorer, MeanRecord):
            method = described.method
        self.surrogate: Surrogate = build(METHOD, method, cost=described.cost)
        self.network: AnyNetwork = network or _build_scorer(record, self.surrogate, example)
        if isinstance(self.network, Network):
            self.network.equip(self.surrogate, described.rows)
        else:
            self.surrogate.build_state(Sizes(len(record.data.classes), 0, described.rows))
        # Training needs neither of these, so they are attached afterwards.
        self.encoder: Encoder | None = None
        self.confidence: PostHocScore | None = None

    @property
    def schema(self) -> Schema:
        return self.record.data

    @property
    def network_record(self) -> NetworkRecord:
        """The record of its network, or of each network in an ensemble."""
        return networks_of(self.record.scorer)[0]

    def add_unloaded_parts(self) -> None:
        """Attach any frozen encoder and post-hoc score, for stored weights to be loaded into."""
        if self.schema.text and not self.schema.tunes_text:
            from abstain.data.tabular.ngrams import text_encoder

            self.encoder = text_encoder(self.schema)
        elif self.schema.embedded_from:
            self.encoder = Pretrained(self.schema.embedded_from, self.schema.encoder)
        if self.record.post_hoc:
            self.confidence = PostHocScore.named(self.record.post_hoc)

    def embed(self, inputs: Tensor) -> Tensor:
        """Turn a caller's inputs into the network's, with any n-grams for a linear member."""
        if not self.encoder:
            return inputs
        embedded = self.encoder.embed(inputs)
        scorer = self.record.scorer
        scorer = scorer.members[0].scorer if isinstance(scorer, MeanRecord) else scorer
        if isinstance(scorer, BlendRecord) and scorer.linear:
            return embedded
        return embedded[:, : self.schema.input_shape[0]]

    def forward(
        self, embedded: Tensor, network: Callable[[Tensor], Output] | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the logits [B, K] and the confidence [B]. A faster `network` may stand in."""
        output = (network or self.network)(embedded)
        logits, rejector = self.surrogate.decision_outputs(output)
        if self.confidence:
            return logits, self.confidence(logits, output.features)
        return logits, self.surrogate.acceptance(logits, rejector)

    def choices(self) -> tuple[list[str], list[str]]:
        """Say what was chosen on validation data: first for any blend, and then for the rule."""
        of_blend = []
        if isinstance(self.network, Blend) and self.network.others:
            of_blend = [self.network.describe_weights()]
        return of_blend, [self.confidence.choice()] if self.confidence else self.surrogate.choices()


def method_spec(config: Config) -> Spec:
    """Return the method to build. Where the costs need probabilities, a scorecard's is `chow`."""
    if is_scorecard(config) and Costs.of(config).needs_probabilities:
        return {"class_path": "chow", "init_args": {}}
    return cast(Spec, config["method"])


def method_cost(config: Config) -> float:
    """Return the `cost` to build a method with. Where the costs have no ratio, it has no effect."""
    if "costs" not in config:
        return float(config["cost"])
    costs = Costs.of(config)
    return 0.25 if costs.needs_probabilities else costs.ratio or 0.0


def _build_scorer(record: ModelRecord, method: Surrogate, example: Any) -> AnyNetwork:
    scorer = record.scorer
    schema = record.data
    if isinstance(scorer, MeanRecord):
        return MeanOfRuns([_build_mean_member(member) for member in scorer.members])
    if isinstance(scorer, NetworkRecord):
        return _build_network(scorer, schema, example)
    assert isinstance(scorer, BlendRecord)
    if isinstance(method, Scorecard):  # its variants differ in their loss, not in their network
        count = scorer.folds * len(method.variants)
        networks = [_build_network(scorer.network, schema, example) for _ in range(count)]
        return Blend(networks, len(method.variants), schema.input_shape[0])
    backbone = find_class(BACKBONE, scorer.network.backbone["class_path"])
    variants = getattr(backbone, "variants", 1)
    networks = [
        _build_network(scorer.network, schema, example, variant=variant)
        for _ in range(scorer.folds)
        for variant in range(variants)
    ]
    return Blend(networks, variants, schema.input_shape[0], other_members(scorer, schema))


def _build_mean_member(record: MeanMemberRecord) -> MeanMember:
    module = ScoringModule(ModelRecord(data=record.data, scorer=record.scorer))
    calibration = CalibrationLayer() if record.calibrated else None
    return MeanMember(module.network, module.surrogate, calibration)


def _build_network(record: NetworkRecord, schema: Schema, example: Any, **variant: int) -> Network:
    shape: Sequence[int] = tuple(schema.input_shape)
    preprocess: nn.Module = nn.Identity()
    if schema.mean and schema.std:
        preprocess = Standardise(schema.mean, schema.std)
    if record.whitening:
        whitening = Whitening(shape)
        preprocess = nn.Sequential(preprocess, whitening)
        shape = whitening.output_shape
    supplied = {
        "edges": schema.edges,
        "encoder": schema.encoder,
        "text_schema": schema.text,
        **variant,
    }

    def make_backbone(
        slot: Slot, spec: Spec, stored_features: int, reads_gap: bool = False
    ) -> tuple[nn.Module, int]:
        name = spec["class_path"]
        if not shape and (name == "linear" or takes(find_class(slot, name), "input_shape")):
            raise InputError(
                f"the backbone {name} needs inputs that are one tensor of a fixed shape, and the "
                "data's are not. Give a backbone of your own that takes them."
            )
        input_shape = (shape[0] + 1,) if reads_gap else shape
        backbone = as_backbone(build(slot, spec, input_shape=input_shape, **supplied))
        if record.headless:
            remove_classifier(backbone)
        if not shape and example is None:
            return backbone, stored_features
        with naming_input_size(backbone, shape):
            inputs = preprocess(example_inputs(schema)) if shape else example
            if reads_gap:
                inputs = F.pad(inputs, (0, 1))
            return backbone, count_features(backbone, inputs)

    gap = _gap_place(record, shape)
    of_predictor = BACKBONE, record.backbone, record.features
    of_rejector = of_predictor
    if record.rejector_backbone:
        of_rejector = REJECTOR_BACKBONE, record.rejector_backbone, record.rejector_features
    return Network(
        partial(make_backbone, *of_predictor),
        preprocess,
        len(schema.classes),
        record.rejector,
        record.mirror,
        partial(make_backbone, *of_rejector, reads_gap=gap == "inputs"),
        gap,
    )


def _gap_place(record: NetworkRecord, shape: Sequence[int]) -> GapPlace:
    """Give the top gap to the rejector's own backbone if that can read it, and else to its head."""
    if not record.rejector_gap:
        return None
    backbone = (record.rejector_backbone or record.backbone)["class_path"]
    reads_columns = len(shape) == 1 and backbone in _TABLE_BACKBONES
    return "inputs" if record.rejector == "separate" and reads_columns else "features"
