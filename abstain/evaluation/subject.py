"""A finished run whose model and data are loaded only when they are asked for."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from lightning.fabric.utilities import move_data_to_device
from torch import Tensor

from abstain.config.slots import SCORES
from abstain.data.module import DataModule
from abstain.decisions.costs import Prices
from abstain.deploy.trained import TrainedModel, open_model
from abstain.metrics.summary import Outputs
from abstain.runs.run import Run
from abstain.runtime.errors import InputError
from abstain.tables.delimited import Hints
from abstain.training.evaluate import reopen_data
from abstain.training.trainer import make_evaluator


@dataclass
class Subject:
    run: Run
    trust: Collection[str] = ()
    accelerator: str = "auto"
    hints: Hints = field(default_factory=Hints)

    @cached_property
    def trained(self) -> TrainedModel:
        return open_model(self.run, False, self.trust)

    @cached_property
    def data(self) -> DataModule:
        if self.run.config()["data"]["class_path"] == SCORES:
            raise InputError(f"{self.run.folder} is a run from scores, and has no inputs to read.")
        if "updated" in self.run.config():
            raise InputError(f"the rows that {self.run.folder} was updated on are not kept.")
        return reopen_data(self.run, self.trust, {"accelerator": self.accelerator})

    @cached_property
    def device(self) -> torch.device:
        return make_evaluator({"accelerator": self.accelerator}).strategy.root_device

    def prices(self, outputs: Outputs) -> Prices:
        """Return its prices, for these outputs' classes too, which it may not know."""
        prices = self.run.prices()
        more = range(len(prices.classes), int(outputs.target.max()) + 1)
        return replace(prices, classes=[*prices.classes, *(f"unknown class {n}" for n in more)])

    @torch.no_grad()
    def outputs(self, batches: Iterable[Any], like: Outputs) -> Outputs:
        """Decide on raw inputs. All else that is known of the samples comes from `like`."""
        model = self.trained.model.to(self.device)
        try:
            parts = [model(move_data_to_device(inputs, self.device)) for inputs in batches]
        finally:
            model.cpu()
        joined = (torch.cat(each).cpu() for each in zip(*parts, strict=True))
        scores, acceptance, answer = self.trained.scored(next(joined), next(joined), like.amounts)
        own = answer if self.trained.costs.decides else None
        return replace(like, scores=scores, acceptance=acceptance, answer=own, posterior=None)

    @contextmanager
    def recording(self) -> Iterator[list[Tensor]]:
        """Collect the features of each batch that the network meets meanwhile."""
        seen: list[Tensor] = []
        network = self.trained.network
        with network.register_forward_hook(lambda *call: seen.append(call[2].features.cpu())):
            yield seen
