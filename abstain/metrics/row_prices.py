"""Prices that differ from row to row, for the metrics of each training epoch."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from abstain.decisions.costs import Prices
from abstain.losses.rule import TensorDecision


@dataclass(frozen=True)
class RowPrices:
    """`Prices` with the amounts and expert answers of a whole data set.

    Each method takes `rows`, the indices of the samples in that data set.
    """

    prices: Prices
    amounts: Tensor | None
    expert: Tensor | None = None

    def choose(self, log_probabilities: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the cheapest answers and their acceptance, on the device of `rows`."""
        amounts = _of_rows(self.amounts, rows)
        answer, acceptance = self.prices.choose(log_probabilities.detach().cpu().numpy(), amounts)
        device = rows.device
        return torch.tensor(answer).to(device), torch.tensor(acceptance).float().to(device)

    def paid(self, target: Tensor, decision: TensorDecision, rows: Tensor) -> Tensor:
        """Return the cost of the decision on each of these rows."""
        paid = self.prices.paid(
            target.detach().cpu().numpy(),
            decision.prediction.detach().cpu().numpy(),
            _of_rows(self.amounts, rows),
            _of_rows(self.expert, rows),
        )
        return torch.from_numpy(paid)

    def answers(self, rows: Tensor) -> Tensor | None:
        """Return the expert's answers to these rows, if there is an expert."""
        return None if self.expert is None else self.expert[rows.cpu()].to(rows.device)


def _of_rows(values: Tensor | None, rows: Tensor) -> np.ndarray | None:
    return None if values is None else values[rows.cpu()].numpy()
