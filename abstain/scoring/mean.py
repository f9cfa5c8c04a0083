"""A deep ensemble: the mean probability of networks that were trained apart."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from abstain.losses.batch import Output
from abstain.losses.surrogate import Surrogate
from abstain.networks.calibration import CalibrationLayer


class MeanMember(nn.Module):
    """Gives the logits of one run, with that run's calibration if it has one."""

    def __init__(
        self, network: nn.Module, surrogate: Surrogate, calibration: CalibrationLayer | None
    ) -> None:
        super().__init__()
        self.surrogate = surrogate
        self.network = network
        self.calibration = calibration

    def forward(self, inputs: Tensor) -> Tensor:
        logits, _ = self.surrogate.decision_outputs(self.network(inputs))
        if self.calibration is None:
            return logits
        return self.calibration(self.surrogate.log_probabilities(logits))


class MeanOfRuns(nn.Module):
    """Averages its members' probabilities, each at its own temperature."""

    temperatures: Tensor

    def __init__(self, members: Sequence[MeanMember]) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.register_buffer("temperatures", torch.ones(len(members)))

    def forward(self, inputs: Tensor) -> Output:
        logits = self.average(torch.stack([member(inputs) for member in self.members]))
        return Output(logits, logits[:, 0] * 0, logits)

    def average(self, logits: Tensor, present: Tensor | None = None) -> Tensor:
        """Return the logarithm of the mean probability.

        Args:
            logits: [members, N, K].
            present: [members, N], which members count for each row. By default all do.
        """
        log_probabilities = (logits / self.temperatures[:, None, None]).log_softmax(-1)
        if present is not None:
            log_probabilities = log_probabilities.masked_fill(~present[..., None], -torch.inf)
        return log_probabilities.logsumexp(0).log_softmax(-1)
