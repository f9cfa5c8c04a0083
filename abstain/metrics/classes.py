"""The torchmetrics classes. Each takes `update(preds, acceptance, target)`, as the functions do."""

from typing import Any

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from abstain.losses.outcomes import Counts, Curve, Labels, UnitCosts
from abstain.metrics.functional import (
    check_cost,
    checked_guess,
    count,
    count_with_expert,
    curve_on,
    result_on,
    widest_float,
)


class _CountMetric(Metric):
    is_differentiable = False
    full_state_update = False
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0
    counts: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("counts", torch.zeros(3, dtype=torch.int64), dist_reduce_fx="sum")

    def update(self, preds: Tensor, acceptance: Tensor, target: Tensor) -> None:
        self.counts += torch.stack(list(count(preds, acceptance, target)))

    def plot(self, val: Tensor | list[Tensor] | None = None, ax: Any = None) -> Any:
        return self._plot(val, ax)


class AbstentionLoss(_CountMetric):
    """Accumulates `abstention_loss` over batches and processes.

    That is L0-1-c: the mean of 1 for a wrong answer and `cost` for an abstention.

    Args:
        cost: the price of an abstention, from 0 to 1.
        kwargs: passed to `torchmetrics.Metric`.

    Example:
        >>> preds, target = torch.tensor([0, 1, 1, 0]), torch.tensor([0, 1, 0, 1])
        >>> AbstentionLoss(cost=0.2)(preds, torch.tensor([2.0, 1.0, 1.0, -1.0]), target)
        tensor(0.3000, dtype=torch.float64)
    """

    higher_is_better = False

    def __init__(self, cost: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_cost(cost)
        self.cost = cost

    def compute(self) -> Tensor:
        loss = Counts(*self.counts).abstention_loss(UnitCosts(self.cost))
        return result_on(self.counts.device, loss)


class DeferralLoss(AbstentionLoss):
    """Accumulates `deferral_loss` over batches and processes. `update` also takes the `expert`.

    That is the share of wrong answers, the model's or the expert's, plus the mean fee.

    Args:
        cost: the fee for a deferral, from 0 to 1. At 0, the result is the error of the model and
            the expert together.
        kwargs: passed to `torchmetrics.Metric`.

    Example:
        >>> preds, target = torch.tensor([0, 1, 1, 0]), torch.tensor([0, 1, 0, 1])
        >>> DeferralLoss()(preds, torch.tensor([2.0, 1.0, -1.0, -1.0]), target, 0 * target)
        tensor(0.2500, dtype=torch.float64)
    """

    def __init__(self, cost: float = 0.0, **kwargs: Any) -> None:
        super().__init__(cost, **kwargs)

    def update(  # type: ignore[override]
        self, preds: Tensor, acceptance: Tensor, target: Tensor, expert: Tensor
    ) -> None:
        self.counts += torch.stack(list(count_with_expert(preds, acceptance, target, expert)))


class MisclassificationError(_CountMetric):
    """Accumulates `misclassification_error` over batches and processes.

    That is the share of the answers that is wrong; NaN where there is no answer.

    Args:
        kwargs: passed to `torchmetrics.Metric`.

    Example:
        >>> preds, target = torch.tensor([0, 1, 1, 0]), torch.tensor([0, 1, 0, 1])
        >>> MisclassificationError()(preds, torch.tensor([2.0, 1.0, 1.0, -1.0]), target)
        tensor(0.3333, dtype=torch.float64)
    """

    higher_is_better = False

    def compute(self) -> Tensor:
        return result_on(self.counts.device, Counts(*self.counts).misclassification_error())


class RejectionRatio(_CountMetric):
    """Accumulates `rejection_ratio` over batches and processes.

    That is the share of the samples on which the model abstains.

    Args:
        kwargs: passed to `torchmetrics.Metric`.

    Example:
        >>> preds, target = torch.tensor([0, 1, 1, 0]), torch.tensor([0, 1, 0, 1])
        >>> RejectionRatio()(preds, torch.tensor([2.0, 1.0, 1.0, -1.0]), target)
        tensor(0.2500, dtype=torch.float64)
    """

    def compute(self) -> Tensor:
        return result_on(self.counts.device, Counts(*self.counts).rejection_ratio())


class _CurveMetric(Metric):
    is_differentiable = False
    full_state_update = False
    plot_lower_bound = 0.0
    plot_upper_bound = 1.0
    rows: list[Tensor]  # each [B, 2]: wrong, acceptance

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("rows", [], dist_reduce_fx="cat")

    def update(self, preds: Tensor, acceptance: Tensor, target: Tensor) -> None:
        dtype = widest_float(acceptance.device)
        wrong = checked_guess(preds, acceptance, target) != target
        self.rows.append(torch.stack([wrong.to(dtype), acceptance.detach().to(dtype)], dim=1))

    def sync(self, *args: Any, **kwargs: Any) -> None:
        if not len(self.rows):  # a rank without data still needs a [0, 2] tensor for the gather
            self.rows.append(torch.empty(0, 2, dtype=widest_float(self.device), device=self.device))
        super().sync(*args, **kwargs)

    def _curve(self) -> Curve:
        wrong, acceptance = dim_zero_cat(self.rows).unbind(1)
        curve = Labels(torch.zeros_like(wrong)).curve(wrong, acceptance)
        return curve_on(acceptance.device, curve)


class RiskCoverageCurve(_CurveMetric):
    """Accumulates `risk_coverage_curve` over batches and processes.

    That is coverage, risk and threshold, with a point for each distinct acceptance.

    Args:
        kwargs: passed to `torchmetrics.Metric`.

    Example:
        >>> preds, target = torch.tensor([0, 1, 1, 0]), torch.tensor([0, 1, 0, 1])
        >>> RiskCoverageCurve()(preds, torch.tensor([2.0, 1.0, 1.0, -1.0]), target).coverage
        tensor([0.2500, 0.7500, 1.0000], dtype=torch.float64)
    """

    def compute(self) -> Curve:
        return self._curve()


class _AreaMetric(_CurveMetric):
    higher_is_better = False

    def plot(self, val: Tensor | list[Tensor] | None = None, ax: Any = None) -> Any:
        return self._plot(val, ax)


class AURC(_AreaMetric):
    """Accumulates `aurc` over batches and processes.

    That is the area under the risk–coverage curve. The curve is extended flat from its first point
    to coverage 0.

    Args:
        kwargs: passed to `torchmetrics.Metric`.

    Example:
        >>> preds, target = torch.tensor([0, 1, 1, 0]), torch.tensor([0, 1, 0, 1])
        >>> AURC()(preds, torch.tensor([2.0, 1.0, 1.0, -1.0]), target)
        tensor(0.1875, dtype=torch.float64)
    """

    def compute(self) -> Tensor:
        return self._curve().aurc()


class AUGRC(_AreaMetric):
    """Accumulates `augrc` over batches and processes.

    That is the area under the generalised risk–coverage curve, which starts at (0, 0). The
    generalised risk is the number of wrong answers divided by the number of all samples.

    Args:
        kwargs: passed to `torchmetrics.Metric`.

    Example:
        >>> preds, target = torch.tensor([0, 1, 1, 0]), torch.tensor([0, 1, 0, 1])
        >>> AUGRC()(preds, torch.tensor([2.0, 1.0, 1.0, -1.0]), target)
        tensor(0.1562, dtype=torch.float64)
    """

    def compute(self) -> Tensor:
        return self._curve().augrc()
