"""The interface of the ensemble members that are fitted after the networks have been trained."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.networks.buffers import resize_buffers

_TUNING_ROWS = 1500  # enough validation rows to choose a hyperparameter
_SCALES = (0.35, 0.5, 0.7, 1.0, 1.4, 2.0, 2.8)


@dataclass(frozen=True)
class FoldRows:
    """The cross-validation data that members are fitted to.

    Args:
        inputs: returns the network's inputs for the given row numbers.
        labels: each row's class for training.
        targets: each row's target for validation.
        folds: for each fold, its training rows (in random order) and its validation rows.
        ngrams: each row's weighted n-grams, as a sparse matrix, if there is text.
    """

    inputs: Callable[[Tensor], Tensor]
    labels: Tensor
    targets: Tensor
    folds: Sequence[tuple[Tensor, Tensor]]
    ngrams: Any
    seed: int

    def first_folds(self) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the first folds, until they have enough validation rows to tune a setting."""
        rows = 0
        for train, val in self.folds:
            if rows < _TUNING_ROWS:
                yield train, val
            rows += len(val)

    def validation_loss(self, logits: Sequence[Tensor]) -> float:
        """Return the cross-entropy of these logits, one tensor for each of the `first_folds`.

        Blending rescales each member, so this is the lowest loss over several scales.
        """
        target = torch.cat([self.targets[val] for _, val in self.first_folds()])
        all_logits = torch.cat([*logits])
        return min(float(F.cross_entropy(all_logits * scale, target)) for scale in _SCALES)


class Member(nn.Module, ABC):
    """An ensemble member, which holds the models of all folds. `forward` returns logits [B, K].

    The fitted state is kept in the named `buffers`, so that nothing is pickled.
    """

    name: str

    def __init__(self, classes: int, *buffers: str) -> None:
        super().__init__()
        self.classes = classes
        self._learnt = buffers  # the names of the buffers that `fit` sets
        self.drop()
        self.register_load_state_dict_pre_hook(resize_buffers)

    @abstractmethod
    def fit(self, rows: FoldRows) -> list[Tensor] | None:
        """Fit the member. Return each fold's validation logits, or None if it cannot be fitted."""

    @property
    def fitted(self) -> bool:
        return getattr(self, self._learnt[0]).numel() > 0

    def drop(self) -> None:
        """Discard the fitted state."""
        for name in self._learnt:
            self.register_buffer(name, torch.empty(0))
