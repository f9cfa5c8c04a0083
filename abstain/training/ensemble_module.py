"""The LightningModule of an ensemble: a stack of its networks, which counts as one run."""

from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from abstain.losses.surrogate import Surrogate
from abstain.metrics.samples import Metrics, NetworkOutputs
from abstain.scoring.module import ScoringModule
from abstain.training.run_module import Recipe
from abstain.training.stack.module import StackModule

_SCALES = (1.0, 0.8, 0.64, 0.5, 0.4)


class EnsembleModule(StackModule):
    """Trains an ensemble's networks as a stack, and reports the mean of their metrics.

    `models` is ordered by fold, with `variants` models for each fold.
    """

    randomness = "different"

    def __init__(
        self,
        models: Sequence[ScoringModule],
        losses: Sequence[Surrogate],
        recipe: Recipe,
        variants: int,
    ) -> None:
        super().__init__(models, losses, recipe)
        self.variants = variants

    def tune(self, predictions: NetworkOutputs, skip: Tensor) -> None:
        """Do nothing, since an ensemble is tuned once, as a whole, after it has been blended."""

    def summarise(self, validated: NetworkOutputs) -> None:
        super().summarise(validated)
        means: Metrics = {}
        for name in self.metrics[0]:
            column = [metrics[name] for metrics in self.metrics]
            values = [value for value in column if value is not None]
            means[name] = fmean(values) if values else None
        self.metrics = [means]
        self.diverged = [0] if self.diverged else []
        self.criterion = self._pooled_risk(validated)

    def _pooled_risk(self, validated: NetworkOutputs) -> Tensor:
        """Return each variant's risk over all folds, at the best of a few scales of its outputs.

        Pooling the folds keeps a fold from choosing its epoch on its own validation rows, which
        would bias its score. Scaling discounts overconfidence, which blending corrects later.
        """
        logits, rejector, *labels = validated
        scaled = (NetworkOutputs(logits * scale, rejector * scale, *labels) for scale in _SCALES)
        risks = torch.stack([self.map(self.risk_of, outputs) for outputs in scaled]).cpu().double()
        by_fold = risks.view(len(_SCALES), -1, self.variants)
        return by_fold.mean(1).amin(0).repeat(by_fold.shape[1])
