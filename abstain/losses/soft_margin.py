"""The base class of the losses on the margin, which may start training with a soft margin."""

from torch import Tensor

from abstain.losses.margins import soften_margin
from abstain.losses.surrogate import Surrogate
from abstain.runtime.errors import require


class MarginLoss(Surrogate):
    """A loss that depends on the scores only through the margin.

    The exact margin sends a gradient to one rival class only, and a deep network may never learn
    from that. So for the first `soft_margin` share of the training steps, the best rival's score is
    replaced by τ·logsumexp(g/τ) over all rivals, while the temperature τ falls from 1 to 0.
    """

    def __init__(self, cost: float, soft_margin: float) -> None:
        super().__init__(cost)
        require(0 <= soft_margin <= 1, "soft_margin", "a share from 0 to 1", soft_margin)
        self.soft_margin = float(soft_margin)

    def training_scores(self, scores: Tensor, target: Tensor, progress: float) -> Tensor:
        if progress >= self.soft_margin:
            return scores
        return soften_margin(scores, target, temperature=1 - progress / self.soft_margin)

    def departures(self) -> list[str]:
        if not self.soft_margin:
            return []
        return [
            f"The margin is soft for the first {100 * self.soft_margin:g}% of the training steps. "
            "The later steps and all validation use the exact margin."
        ]
