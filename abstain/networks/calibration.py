"""A fitted calibration as a torch module, for the members of a deep ensemble and for export."""

import torch
from torch import Tensor, nn

from abstain.decisions.calibration import Calibration
from abstain.networks.buffers import resize_buffers


class CalibrationLayer(nn.Module):
    """Calibrates log-probabilities, as `Calibration.apply` does.

    If `calibration` is None, the buffers are empty until a state dict is loaded.
    """

    slopes: Tensor
    bias: Tensor
    knots: Tensor

    def __init__(self, calibration: Calibration | None = None) -> None:
        super().__init__()
        for name in ("slopes", "bias", "knots"):
            self.register_buffer(name, torch.tensor(getattr(calibration, name, [])))
        self.register_load_state_dict_pre_hook(resize_buffers)

    def forward(self, log_probabilities: Tensor) -> Tensor:
        upper = self.knots[:-1]
        lower = self.knots[1:]
        values = log_probabilities.to(self.bias.dtype).unsqueeze(-1)
        pieces = torch.maximum(torch.minimum(values, upper), lower) - upper
        return ((pieces * self.slopes).sum(-1) + self.bias).log_softmax(-1)
