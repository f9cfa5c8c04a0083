"""The keys of a config that name no class. jsonargparse reads their types and defaults here."""

from dataclasses import dataclass
from typing import Literal

from abstain.errors import require


@dataclass(frozen=True)
class General:
    cost: float
    seed: int = 0
    quicker: str | None = None
    import_path: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**32, "seed", f"between 0 and {2**32 - 1}", self.seed)


@dataclass(frozen=True)
class Heads:
    rejector: Literal["auto", "features", "scores", "separate"] = "auto"
    trees: int = 0
    whitening: bool = False
    identity_init: bool = False
    mirror: bool = False

    def __post_init__(self) -> None:
        require(0 <= self.trees <= 1000, "model.trees", "from 0 to 1000", self.trees)


@dataclass(frozen=True)
class Mend:
    """Against collapse, in the stages that `Plan.may_collapse` names."""

    enabled: bool = False
    cross_entropy: float = 1.0
    fade: bool = False

    def __post_init__(self) -> None:
        require(self.cross_entropy >= 0, "mend.cross_entropy", "at least 0", self.cross_entropy)


@dataclass(frozen=True)
class Wandb:
    enabled: bool = True
    project: str | None = None
    entity: str | None = None
    group: str | None = None
    timeout: float = 20.0

    def __post_init__(self) -> None:
        require(self.timeout > 0, "wandb.timeout", "above 0 seconds", self.timeout)
