"""A network's features on its own data, computed again, and the post-hoc rule that reads them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import torch
from lightning.fabric.utilities import move_data_to_device
from torch import Tensor

from abstain.data.module import DataModule
from abstain.decisions.costs import Prices
from abstain.losses.batch import Batch
from abstain.metrics.summary import Outputs
from abstain.networks.confidence import ConfidenceRule
from abstain.runs.model import Model


@dataclass(frozen=True)
class Features:
    """A score's `train_` arguments, and the features of "val", "test" or any other set."""

    train: dict[str, Tensor] = field(default_factory=dict)
    of: dict[str, Tensor] = field(default_factory=dict)

    def fit(self, rule: ConfidenceRule, val: Outputs, prices: Prices) -> None:
        rule.fit(self.train, val, self.of.get("val"), prices)

    @torch.no_grad()
    def decided(self, rule: ConfidenceRule, sets: Mapping[str, Outputs]) -> dict[str, Outputs]:
        """Return the outputs with the rule's acceptance."""
        return {k: x.ranked_by(rule(x.scores, self.of.get(k))) for k, x in sets.items()}


@torch.no_grad()
def compute_features(model: Model, data: DataModule, device: torch.device, train: bool) -> Features:
    """Run the network on one device: on the validation and test rows, and if asked, the others."""
    network, data.trainer = model.network.float().eval().to(device), None

    def over(batches: Iterable[Batch]) -> tuple[Tensor, ...]:
        parts = []
        for batch in batches:
            scores, _, features = network(move_data_to_device(batch.inputs, device))
            parts.append((scores.cpu(), features.cpu(), batch.target.cpu()))
        return tuple(map(torch.cat, zip(*parts, strict=True)))

    try:
        loaders = zip(("val", "test"), data.predict_dataloader(), strict=False)
        held_out = {split: over(loader)[1] for split, loader in loaders}
        known = over(data.sample_batches(len(data.corpus.splits.train))) if train else ()
    finally:
        network.cpu()
    names = "train_logits", "train_features", "train_target"
    return Features(dict(zip(names, known, strict=False)), held_out)
