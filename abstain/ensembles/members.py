"""The interface of an ensemble's members that are fitted after its networks have trained."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.networks.buffers import resize_buffers

_ENOUGH_ROWS = 1500
_SCALES = (0.35, 0.5, 0.7, 1.0, 1.4, 2.0, 2.8)


@dataclass(frozen=True)
class FoldRows:
    """What members learn from.

    Args:
        inputs: gives the network's inputs for some row numbers.
        labels: what each row is learnt as, and `targets` what it is validated by.
        folds: the rows of each to train on, in random order, and to validate on.
        ngrams: each row's weighted n-grams, as a sparse matrix, if there is text.
    """

    inputs: Callable[[Tensor], Tensor]
    labels: Tensor
    targets: Tensor
    folds: Sequence[tuple[Tensor, Tensor]]
    ngrams: Any
    seed: int

    def first_folds(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield as many folds as it takes to choose a setting by."""
        rows = 0
        for train, val in self.folds:
            if rows < _ENOUGH_ROWS:
                yield train, val
            rows += len(val)

    def misfit(self, scores: Sequence[Tensor]) -> float:
        """Return the cross-entropy on the `first_folds`, at the scale that blending would find."""
        target = torch.cat([self.targets[val] for _, val in self.first_folds()])
        return min(float(F.cross_entropy(torch.cat([*scores]) * x, target)) for x in _SCALES)


class Member(nn.Module, ABC):
    """All folds' models, in tensors so that nothing is pickled. `forward` gives scores [B, K]."""

    name: str

    def __init__(self, classes: int, *buffers: str) -> None:
        super().__init__()
        self.classes, self._learnt = classes, buffers
        self.drop()
        self.register_load_state_dict_pre_hook(resize_buffers)

    @abstractmethod
    def fit(self, rows: FoldRows) -> list[Tensor] | None:
        """Fit, and return each fold's scores for its validation rows; None if it cannot be."""

    @property
    def fitted(self) -> bool:
        return getattr(self, self._learnt[0]).numel() > 0

    def drop(self) -> None:
        for name in self._learnt:
            self.register_buffer(name, torch.empty(0))
