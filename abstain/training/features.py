"""A network's features on its own data, computed again for a post-hoc score."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import torch
from lightning.fabric.utilities import move_data_to_device
from torch import Tensor

from abstain.data.module import DataModule
from abstain.decisions.sample import LabelledSample
from abstain.losses.batch import Batch
from abstain.metrics.collecting import Collector
from abstain.networks.network import outputs_for_decision
from abstain.runtime.gpus import without_tf32
from abstain.scoring.module import ScoringModule
from abstain.scoring.post_hoc import PostHocScore


@dataclass(frozen=True)
class Features:
    """What a post-hoc score may need besides the logits.

    Args:
        train: its `train_` arguments, by name.
        by_split: the features of "val", "test" or any further test set.
    """

    train: dict[str, Tensor] = field(default_factory=dict)
    by_split: dict[str, Tensor] = field(default_factory=dict)

    def rescore(
        self, score: PostHocScore, splits: Mapping[str, LabelledSample]
    ) -> dict[str, LabelledSample]:
        """Return each split with the score as its confidence."""
        return {name: score.rescore(x, self.by_split.get(name)) for name, x in splits.items()}


@torch.no_grad()
@without_tf32()
def compute_features(
    model: ScoringModule, data: DataModule, device: torch.device, train: bool
) -> Features:
    """Run the network on one device, on the validation and test rows, and with `train` on all."""
    network = model.network.float().eval().to(device)
    data.trainer = None

    def run_on(batches: Iterable[Batch]) -> dict[str, Tensor]:
        columns: dict[str, Collector[Tensor]] = {
            name: Collector(torch.cat) for name in ("logits", "features", "target")
        }
        for batch in batches:
            output = network(move_data_to_device(batch.inputs, device))
            output = move_data_to_device(output, torch.device("cpu"))
            logits, _ = outputs_for_decision(model.surrogate, output)
            columns["logits"].add(logits)
            columns["features"].add(output.features)
            columns["target"].add(batch.target.cpu())
        return {name: parts.joined() for name, parts in columns.items()}

    try:
        loaders = zip(("val", "test"), data.predict_dataloader(), strict=False)
        by_split = {split: run_on(loader)["features"] for split, loader in loaders}
        trained = run_on(data.sample_batches(len(data.corpus.splits.train))) if train else {}
    finally:
        network.cpu()
    return Features({f"train_{name}": values for name, values in trained.items()}, by_split)
