"""The torchmetrics classes. Each takes `update(preds, acceptance, target)`, as the functions do."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from abstain.metrics.functional import Counts, Curve, check_cost, count, curve, is_wrong


class _Counting(Metric):
    is_differentiable = False
    full_state_update = False
    plot_lower_bound, plot_upper_bound = 0.0, 1.0
    counts: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("counts", torch.zeros(3, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, preds: Tensor, acceptance: Tensor, target: Tensor) -> None:
        self.counts += torch.stack(list(count(is_wrong(preds, acceptance, target), acceptance)))

    def plot(self, val: Tensor | list[Tensor] | None = None, ax: Any = None) -> Any:
        return self._plot(val, ax)


class AbstentionLoss(_Counting):
    """L0-1-c: the mean of 1 for a wrong answer and `cost` for an abstention.

    >>> metric = AbstentionLoss(cost=0.2)
    >>> metric(torch.tensor([0, 1]), torch.tensor([1.0, -1.0]), torch.tensor([0, 0]))
    tensor(0.1000, dtype=torch.float64)
    """

    higher_is_better = False

    def __init__(self, cost: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_cost(cost)
        self.cost = cost

    def compute(self) -> Tensor:
        return Counts(*self.counts).abstention_loss(self.cost)


class MisclassificationError(_Counting):
    """The share of the answers that is wrong; NaN where there is no answer."""

    higher_is_better = False

    def compute(self) -> Tensor:
        return Counts(*self.counts).misclassification_error()


class RejectionRatio(_Counting):
    """The share of the samples on which the model abstains."""

    def compute(self) -> Tensor:
        return Counts(*self.counts).rejection_ratio()


class _Ranking(Metric):
    is_differentiable = False
    full_state_update = False
    plot_lower_bound, plot_upper_bound = 0.0, 1.0
    rows: list[Tensor]  # each [B, 2]: wrong, acceptance

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("rows", [], dist_reduce_fx="cat")

    def update(self, preds: Tensor, acceptance: Tensor, target: Tensor) -> None:
        dtype = torch.float32 if acceptance.is_mps else torch.float64
        wrong = is_wrong(preds, acceptance, target)
        self.rows.append(torch.stack([wrong.to(dtype), acceptance.detach().to(dtype)], dim=1))

    def sync(self, *args: Any, **kwargs: Any) -> None:
        if not len(self.rows):  # a rank that saw nothing must still join the gather in like shape
            self.rows.append(torch.empty(0, 2, dtype=torch.float64, device=self.device))
        super().sync(*args, **kwargs)

    def _curve(self) -> Curve:
        wrong, acceptance = dim_zero_cat(self.rows).unbind(1)
        return curve(wrong.bool(), acceptance)


class RiskCoverageCurve(_Ranking):
    """Coverage, risk and threshold, with one point for each distinct acceptance."""

    def compute(self) -> Curve:
        return self._curve()


class _Area(_Ranking):
    higher_is_better = False

    def plot(self, val: Tensor | list[Tensor] | None = None, ax: Any = None) -> Any:
        return self._plot(val, ax)


class AURC(_Area):
    """The area under the risk–coverage curve."""

    def compute(self) -> Tensor:
        return self._curve().aurc()


class AUGRC(_Area):
    """The area under the generalised risk–coverage curve: wrong answers ÷ all samples."""

    def compute(self) -> Tensor:
        return self._curve().augrc()
