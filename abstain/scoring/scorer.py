"""A torch module as a `Scorer`, and loading one from a run."""

from collections.abc import Collection
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor

from abstain.config.imports import require_trust, search_for_trusted
from abstain.config.live import is_live, shown_name
from abstain.data.schema import raw_example_inputs
from abstain.decisions.predictions import Predictions
from abstain.ensembles.blend import Blend
from abstain.ensembles.fused import FusedBlend
from abstain.losses.deferral import Deferring
from abstain.runs import layout, migrate
from abstain.runs.records import ModelRecord
from abstain.runs.run import Run
from abstain.runtime.errors import InputError
from abstain.scoring.module import ScoringModule
from abstain.tables.columns import width


class TorchScorer:
    """Scores NumPy inputs with a trained module, on the CPU."""

    def __init__(self, module: ScoringModule) -> None:
        self.module = module.eval()
        self.fused: FusedBlend | None = None
        if FusedBlend.suits(module.network):
            self.fused = FusedBlend(cast(Blend, module.network)).eval()
        schema = module.schema
        # Of a table's features, the guard compares those of its columns, but not a text's topics.
        self.feature_count = sum(map(width, schema.columns)) if schema.columns else None

    @property
    def method_name(self) -> str:
        return shown_name(self.module.network_record.method["class_path"])

    @property
    def confidence_follows_fee(self) -> bool:
        return isinstance(self.module.surrogate, Deferring) and not self.module.confidence

    @torch.inference_mode()
    def score(self, inputs: Any) -> Predictions:
        if isinstance(inputs, np.ndarray):
            if not len(inputs):  # some layers refuse an empty batch
                return self.score(raw_example_inputs(self.module.schema)).select(slice(0))
            inputs = torch.from_numpy(inputs)
        return self.predictions(*self.run(inputs))

    def run(self, inputs: Any) -> tuple[Tensor, Tensor, Tensor | None]:
        """Return the logits, the confidence and, for inputs that are rows, the features."""
        embedded = self.module.embed(inputs)
        logits, confidence = self.module(embedded, self.fused)
        is_flat = len(self.module.schema.input_shape) == 1
        return logits, confidence, embedded[:, : self.feature_count] if is_flat else None

    def predictions(
        self, logits: Tensor, confidence: Tensor, features: Tensor | None
    ) -> Predictions:
        """Turn what `run` has returned into predictions."""
        log_probabilities = self.module.surrogate.log_probabilities(logits)
        return Predictions.from_logits(
            logits.detach().cpu().numpy(),
            confidence.detach().cpu().numpy(),
            log_probabilities=to_numpy(log_probabilities),
            features=to_numpy(features),
        )

    @torch.no_grad()
    def log_probabilities(self, logits: np.ndarray) -> np.ndarray | None:
        return to_numpy(self.module.surrogate.log_probabilities(torch.tensor(logits)))

    def weights(self) -> bytes:
        return dump_weights(self.module)


def to_numpy(values: Tensor | None) -> np.ndarray | None:
    return None if values is None else values.detach().cpu().numpy()


def dump_weights(module: ScoringModule) -> bytes:
    """Return a module's weights as a safetensors file."""
    # Cloned, because safetensors refuses tied weights and strided views.
    dense = torch.contiguous_format
    state = module.state_dict()
    return save({key: value.cpu().clone(memory_format=dense) for key, value in state.items()})


def load_weights(run: Run) -> dict[str, Tensor]:
    with run.reading(layout.WEIGHTS) as path:
        return migrate.scorer_weights(load(path.read_bytes()))


def load_module(
    run: Run, trust: Collection[str] = (), record: ModelRecord | None = None
) -> ScoringModule:
    """Build a run's module and load its weights. Only modules in `trust` may be imported."""
    record = record or run.model_record()
    if trust:
        search_for_trusted(trust, [*run.config().get("import_path", []), str(Path.cwd())])
    require_trust(record.specs(), trust)
    with torch.random.fork_rng([]):  # loading must not move the caller's random numbers
        module = ScoringModule(record)
        module.add_unloaded_parts()
    weights = load_weights(run)
    with run.reading(layout.WEIGHTS):
        try:
            module.load_state_dict(weights)
        except RuntimeError as error:
            if not any(is_live(spec["class_path"]) for spec in record.specs()):
                raise
            raise InputError(
                f"the objects that were handed in do not fit the weights of {run.folder}: "
                f"{str(error).splitlines()[1].strip()[:300]}"
            ) from None
    return module.eval()
