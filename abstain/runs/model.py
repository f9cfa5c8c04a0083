"""A model: a network, its method, and the plain description from which both are built."""

from dataclasses import asdict, dataclass
from typing import Any

from torch import nn

from abstain.data.schema import Schema
from abstain.losses.surrogate import Surrogate
from abstain.models.network import Network, RejectorKind, Standardise
from abstain.specs import Spec
from abstain.specs.arguments import build
from abstain.specs.slots import BACKBONE, METHOD

DECISION_RULE = "predict the class with the top score; abstain where the method's acceptance <= 0"


@dataclass(frozen=True)
class Description:
    method: Spec
    cost: float
    backbone: Spec
    rejector: RejectorKind | None
    data: Schema

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "decision_rule": DECISION_RULE}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Description":
        data = Schema(**saved["data"])
        return cls(saved["method"], saved["cost"], saved["backbone"], saved["rejector"], data)


class Model(nn.Module):
    """Freshly initialised. Its `state_dict` is all that training adds to the description."""

    def __init__(self, description: Description) -> None:
        super().__init__()
        self.description, data = description, description.data
        self.surrogate: Surrogate = build(METHOD, description.method, cost=description.cost)
        self.network = Network(
            lambda: build(BACKBONE, description.backbone, input_shape=tuple(data.input_shape)),
            Standardise(data.mean, data.std) if data.mean and data.std else nn.Identity(),
            data.example(),
            len(data.classes),
            description.rejector,
        )
