"""The typed contents of a run's JSON files."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from abstain.config import Spec
from abstain.config.answers import ModelColumns
from abstain.decisions.policy import Rule
from abstain.tables.schema import Schema

RunKind = Literal["trained", "scores", "ensemble", "updated"]


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    def replace(self, **changes: Any) -> Any:
        return self.model_copy(update=changes)


class Command(Record):
    """What the user asked for, as opposed to what a built-in recipe filled in.

    Args:
        recipes: the built-in configs that the command names, directly or as a file's `base`.
        keys: the keys that its flags and the user's own files set. config.yaml has their values.
        initial_weights: a checksum of the weights in the live objects that the user passed, if any.
            An extension has that of the run which it extends.
    """

    recipes: list[str]
    keys: list[str]
    initial_weights: str | None = None


class RunRecord(Record):
    """run.json: what a run is, and what it was made from.

    Args:
        id: also names the run in W&B.
        data: the checksum of its data.
        sources: the checksums of the user's source files, and of any weights that it is built on.
        parents: the ids of the runs that it was derived from or goes on from.
        ancestors: the ids of their parents, and so on.
        updated_on: the checksums of the files that updates have learnt from.
        legacy_reading: whether it reads its data as release 0.1.0 did.
        keeps_rare_values: whether it ignores `data.min_rows`, as the runs of earlier releases and
            those built on them do.
        encodes_held_out: whether the rows of the classes in `data.held_out` count when its inputs
            are scaled and encoded, as they did in earlier releases.
    """

    id: str = ""
    kind: RunKind
    data: str
    sources: dict[str, str] = {}
    parents: list[str] = []
    ancestors: list[str] = []
    command: Command | None = None
    updated_on: list[str] = []
    legacy_reading: bool = False
    keeps_rare_values: bool = True
    encodes_held_out: bool = True

    @property
    def lineage(self) -> list[str]:
        """Its own id, and then those of all runs that it came from."""
        return [self.id, *self.parents, *self.ancestors]

    @property
    def initial_weights(self) -> str | None:
        """The checksum of the live weights that it started from, if it has recorded one."""
        return self.command.initial_weights if self.command else None


class NetworkRecord(Record):
    """A scorer that is one network, with the method that trained it.

    Args:
        cost: the c with which the method is built.
        rejector_backbone: that of a separate rejector, if it is not like the predictor's.
        rejector_gap: whether the rejector also reads the gap between the top two scores.
        headless: whether a library's network has lost its own classifier.
        features: the backbone's width, where the inputs have no fixed shape to measure it with.
        rejector_features: the same for `rejector_backbone`.
        rows: the size of the data, for a method that keeps state for each row.
    """

    kind: Literal["network"] = "network"
    method: Spec
    cost: float
    backbone: Spec
    rejector: Literal["features", "scores", "separate"] | None = None
    rejector_backbone: Spec | None = None
    rejector_gap: bool = False
    whitening: bool = False
    mirror: bool = False
    headless: bool = False
    features: int = 0
    rejector_features: int = 0
    rows: int = 0


class BlendRecord(Record):
    """A scorer that blends networks and other members, each fitted once for every fold.

    Args:
        network: describes each of its networks.
        trees: the size of each fold's forest of extremely randomised trees.
        random_forest: whether there is also a random forest of that size.
        boosting: the greatest number of boosting rounds in each fold.
    """

    kind: Literal["blend"] = "blend"
    network: NetworkRecord
    folds: int
    trees: int = 0
    random_forest: bool = False
    boosting: int = 0
    linear: bool = False
    kernel: bool = False
    discriminant: bool = False


class MeanMemberRecord(Record):
    """One of the runs that a deep ensemble averages. `calibrated` says whether its policy was."""

    data: Schema
    scorer: Annotated[NetworkRecord | BlendRecord, Field(discriminator="kind")]
    calibrated: bool


class MeanRecord(Record):
    """A deep ensemble: the mean probability of several runs, under Chow's rule."""

    kind: Literal["mean"] = "mean"
    members: list[MeanMemberRecord]


class ColumnsRecord(Record):
    """A scorer that reads another model's scores from a table. The schema says which columns."""

    kind: Literal["columns"] = "columns"


class AnswersRecord(Record):
    """A scorer that judges language models' answers by their signals.

    Args:
        models: in the order in which they are asked.
        has_target: whether an answer is right if it matches the target, and not by a flag.
        is_chain: whether the models have names and prices, even if there is only one.
    """

    kind: Literal["answers"] = "answers"
    models: list[ModelColumns]
    has_target: bool
    is_chain: bool


TorchRecord = NetworkRecord | BlendRecord | MeanRecord


class ModelRecord(Record):
    """model.json: the inputs that a model takes, and how its scorer is built.

    Args:
        post_hoc: the name of a post-hoc score that replaces the method's own confidence.
    """

    data: Schema
    scorer: Annotated[TorchRecord | ColumnsRecord | AnswersRecord, Field(discriminator="kind")]
    post_hoc: str | None = None

    def specs(self) -> list[Spec]:
        """Return all that building the scorer may import."""
        parts = ((x.method, x.backbone, x.rejector_backbone) for x in networks_of(self.scorer))
        specs = [spec for of_network in parts for spec in of_network if spec]
        return [*specs, {"class_path": self.post_hoc}] if self.post_hoc else specs


class PolicyRecord(Record):
    """policy.json: a `Policy` without its arrays. `costs` holds the arguments of `Costs`."""

    costs: dict[str, Any]
    rule: Rule
    offset: float
    calibrated: bool
    guarded: bool
    has_expert: bool


def networks_of(scorer: TorchRecord | ColumnsRecord | AnswersRecord) -> list[NetworkRecord]:
    """Return the record of each kind of network in a scorer."""
    if isinstance(scorer, NetworkRecord):
        return [scorer]
    if isinstance(scorer, BlendRecord):
        return [scorer.network]
    if isinstance(scorer, MeanRecord):
        return [network for member in scorer.members for network in networks_of(member.scorer)]
    return []
