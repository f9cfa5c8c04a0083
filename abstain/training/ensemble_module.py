"""The LightningModule of an ensemble: a stack of its networks, which counts as one run."""

from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from abstain.losses.surrogate import Surrogate
from abstain.metrics.samples import NetworkOutputs
from abstain.scoring.module import ScoringModule
from abstain.training.run_module import Recipe
from abstain.training.stack.module import StackModule

_SCALES = (1.0, 0.8, 0.64, 0.5, 0.4)


class EnsembleModule(StackModule):
    """The models go fold by fold, with `variants` of them for each. Its metrics are their means."""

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
        columns = {name: [each[name] for each in self.metrics] for name in self.metrics[0]}
        known = {name: [x for x in column if x is not None] for name, column in columns.items()}
        self.metrics = [{name: fmean(values) if values else None for name, values in known.items()}]
        self.diverged = [0] if self.diverged else []
        self.criterion = self._pooled_risk(validated)

    def _pooled_risk(self, validated: NetworkOutputs) -> Tensor:
        """Return each variant's risk over all folds, at the best of a few scales of its outputs.

        A fold that chose its own epoch would flatter itself, and blending will mend overconfidence.
        """
        scores, rejector, *labels = validated
        scaled = (NetworkOutputs(scores * scale, rejector * scale, *labels) for scale in _SCALES)
        risks = torch.stack([self.map(self.risk_of, each) for each in scaled]).cpu().double()
        by_fold = risks.view(len(_SCALES), -1, self.variants)
        return by_fold.mean(1).amin(0).repeat(by_fold.shape[1])
