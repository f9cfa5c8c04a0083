"""Finding where an epoch's numbers first turned NaN or infinite, from what the epoch recorded."""

from dataclasses import dataclass

import torch
from torch import Tensor

from abstain.metrics.samples import SampleStats
from abstain.metrics.terms import StepValues

_GRADIENT = "the loss was finite, but a gradient turned the weights"


@dataclass(frozen=True, order=True)
class Failure:
    """The first value of an epoch that was not finite. Earlier failures sort first.

    Args:
        in_validation: whether all of training was finite, and only the validation failed.
        step: the batch at which it failed, counted from 0.
        subject: the start of a sentence that goes on with "NaN or infinite".
    """

    in_validation: bool
    step: int
    subject: str

    def describe(self, epoch: int, earlier_steps: int, steps: int) -> str:
        """Say what failed and when, in an epoch of `steps` steps after `earlier_steps` others."""
        start = f"{self.subject} NaN or infinite in epoch {epoch}"
        if self.in_validation:
            return f"{start}, in the validation after step {earlier_steps + steps}"
        batch = self.step + 1
        return f"{start}, at step {earlier_steps + batch} (batch {batch} of {steps})"


def find_failure(
    member: int, samples: dict[str, SampleStats], values: dict[str, StepValues], weights: Tensor
) -> Failure:
    """Return the first failure of a member that has diverged.

    Args:
        samples: the statistics of all samples, under "train" and "val".
        values: the terms that were logged for each batch, under the same keys.
        weights: [steps + 1], the sum of the member's weights before each step, and after the last.
    """
    in_training = _first_failure(member, samples["train"], values["train"], in_validation=False)
    spoilt_before = _first_true(~weights.isfinite())
    # Weights that were not finite from the start say nothing about this epoch's gradients.
    if spoilt_before and (in_training is None or spoilt_before <= in_training.step):
        return Failure(False, spoilt_before - 1, _GRADIENT)
    failure = in_training or _first_failure(member, samples["val"], values["val"], True)
    assert failure, "the member has not diverged"
    return failure


def _first_failure(
    member: int, samples: SampleStats, values: StepValues, in_validation: bool
) -> Failure | None:
    """Find the first batch that failed, and in it the first thing that was computed wrongly."""
    stats = SampleStats(*(torch.atleast_2d(column)[member].cpu() for column in samples))
    bad_outputs = ~(stats.margin.isfinite() & stats.rejector.isfinite())
    bad_loss = ~stats.loss.isfinite()
    row = _first_true(bad_outputs | bad_loss | stats.acceptance.isnan())
    if row is None:
        return None
    step, rows = values.step_of(row) if len(values) else (0, slice(None))
    terms = [repr(name) for name in values.terms_not_finite(step, member)]
    if bad_outputs[rows].any():
        subject = "the network's outputs"
    elif not bad_loss[rows].any():
        subject = "the method's acceptance"
    elif terms:
        subject = f"the loss and its term{'s' * (len(terms) > 1)} {', '.join(terms)}"
    else:
        subject = "the loss"
    return Failure(in_validation, step, f"{subject} turned")


def _first_true(mask: Tensor) -> int | None:
    return int(mask.nonzero()[0]) if mask.any() else None
