"""Several networks, and perhaps forests, as one."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.models.forests import Forests
from abstain.models.network import Network


class Ensemble(nn.Module):
    """The mean over the folds of a weighted sum of voices: each variant, and then the forest.

    `members` go fold by fold.
    """

    weights: Tensor

    def __init__(self, members: Sequence[Network], variants: int, forests: Forests | None) -> None:
        super().__init__()
        self.members, self.variants, self.forests = nn.ModuleList(members), variants, forests
        voices = variants + bool(forests)
        self.register_buffer("weights", torch.full((voices,), 1 / voices))

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        return self.blend(self.voices(inputs))

    def voices(self, inputs: Tensor, fold: int | None = None) -> Tensor:
        """The scores and then the rejector of each voice, [B, K + 1, V]: of one fold, or of all."""
        members = list(self.members)
        if fold is not None:
            members = members[fold * self.variants : (fold + 1) * self.variants]
        said = [torch.cat([s, r[:, None]], 1) for s, r in (member(inputs) for member in members)]
        voices = [torch.stack(said[n :: self.variants]).mean(0) for n in range(self.variants)]
        if self.forests:
            voices.append(F.pad(self.forests(inputs, fold), (0, 1)))
        return torch.stack(voices, 2)

    def blend(self, voices: Tensor, weights: Tensor | None = None) -> tuple[Tensor, Tensor]:
        both = (voices * (self.weights if weights is None else weights)).sum(2)
        return both[:, :-1], both[:, -1]
