"""All that a run is made of before it trains."""

from dataclasses import dataclass

from lightning import seed_everything

from abstain.data.module import DataModule
from abstain.losses.surrogate import Stage
from abstain.runs.model import Description, Model
from abstain.specs.arguments import build
from abstain.specs.slots import METHOD
from abstain.training.config import Config
from abstain.training.plan import Plan, make_plan


@dataclass(frozen=True)
class Setup:
    config: Config
    data: DataModule
    plan: Plan
    model: Model

    def stages(self) -> list[Stage]:
        return self.plan.stages(self.model.surrogate)

    def is_tiny(self) -> bool:
        """Too small a step to share among threads, which on a busy machine wait for each other."""
        weights = sum(each.numel() for each in self.model.parameters())
        return self.data.small and weights * self.data.batch_size < 2**22

    def lengths(self) -> list[int]:
        """The epochs of each stage."""
        epochs = self.config["trainer"]["max_epochs"]
        return [max(1, round(stage.epochs * epochs)) for stage in self.stages()]


def set_up(config: Config, data: DataModule) -> Setup:
    """Reads the data. What can be wrong with it, the method or the backbone shows here."""
    schema, method, cost = data.corpus.schema, config["method"], config["cost"]
    plan = make_plan(build(METHOD, method, cost=cost), len(schema.classes), config)
    seed_everything(config["seed"], verbose=False)
    description = Description(method, cost, config["model"]["backbone"], plan.rejector, schema)
    return Setup(config, data, plan, Model(description))
