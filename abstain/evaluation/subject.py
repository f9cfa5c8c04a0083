"""A finished run whose model and data are loaded only when they are asked for."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from lightning.fabric.utilities import move_data_to_device
from torch import Tensor

from abstain.data.module import DataModule
from abstain.decisions.costs import Prices
from abstain.decisions.predictions import Predictions
from abstain.decisions.sample import LabelledSample
from abstain.deploy.run_model import RunModel
from abstain.metrics.collecting import Collector
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, warn
from abstain.runtime.gpus import without_tf32
from abstain.scoring.loading import open_model
from abstain.scoring.module import ScoringModule
from abstain.scoring.scorer import TorchScorer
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
    def model(self) -> RunModel:
        return open_model(self.run, False, self.trust)

    @cached_property
    def data(self) -> DataModule:
        kind = self.run.record().kind
        if kind == "scores":
            raise InputError(f"{self.run.folder} is a run from scores, and has no inputs to read.")
        if kind == "updated":
            raise InputError(f"the rows that {self.run.folder} was updated on are not kept.")
        return reopen_data(self.run, self.trust, {"accelerator": self.accelerator})

    @cached_property
    def device(self) -> torch.device:
        return make_evaluator({"accelerator": self.accelerator}).strategy.root_device

    @property
    def scorer(self) -> TorchScorer:
        scorer = self.model.scorer
        if not isinstance(scorer, TorchScorer):
            raise InputError(f"{self.run.folder} is a run from scores, and has no network to run.")
        return scorer

    def prices(self, sample: LabelledSample) -> Prices:
        """Return the run's prices, extended to any classes of this sample that it does not know."""
        prices = self.run.prices()
        unknown = range(len(prices.classes), int(sample.target.max()) + 1)
        return replace(prices, classes=[*prices.classes, *(f"unknown class {n}" for n in unknown)])

    @torch.no_grad()
    @without_tf32()
    def predictions(self, batches: Iterable[Any], amounts: np.ndarray | None = None) -> Predictions:
        """Return the model's final predictions for raw inputs, computed on its `device`."""
        scorer = self.scorer
        modules = [module for module in (scorer.module, scorer.fused) if module]
        device = self.device
        if device.type == "mps" and _needs_float64(scorer.module):
            device = torch.device("cpu")
            if self.accelerator != "auto":
                warn("this model needs float64, which Apple's GPUs lack, so it runs on the CPU.")
        parts: Collector[Predictions] = Collector(Predictions.concatenate)
        try:
            for module in modules:
                module.to(device)
            for inputs in batches:
                parts.add(scorer.predictions(*scorer.run(move_data_to_device(inputs, device))))
        finally:
            for module in modules:
                module.cpu()
        return self.model.policy.adjust(replace(parts.joined(), amounts=amounts))

    @contextmanager
    def recording(self) -> Iterator[list[Tensor]]:
        """Collect the features of each batch that a lone network is given meanwhile."""
        features: list[Tensor] = []
        if self.model.record.scorer.kind != "network":
            yield features
            return

        def record(network: Any, inputs: Any, output: Any) -> None:
            features.append(output.features.cpu())

        with self.scorer.module.network.register_forward_hook(record):
            yield features


def _needs_float64(module: ScoringModule) -> bool:
    """Return whether the module holds float64, or has a post-hoc score, which computes in it."""
    tensors = [*module.parameters(), *module.buffers()]
    return module.confidence is not None or any(x.dtype == torch.float64 for x in tensors)
