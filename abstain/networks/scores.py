"""Another model's scores in the place of a network."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.losses.batch import Output

_FLOOR = 1e-7  # float32 cannot tell 1 − p from 0 below this


class GivenScores(nn.Module):
    """Turns columns into ln p for each class, still to be calibrated.

    Args:
        kind: "probabilities" or "logits", a column for each class or one for the class `positive`;
            or "answer", a one-hot answer and then a confidence from 0 to `top`.
    """

    confusion: Tensor  # for each answer, how its mistakes are shared among the true classes

    def __init__(
        self, classes: int, kind: str, positive: int | None = None, top: float = 1
    ) -> None:
        super().__init__()
        self.kind, self.positive, self.top = kind, positive, top
        if kind == "answer":
            self.register_buffer("confusion", torch.zeros(classes, classes))

    def forward(self, inputs: Tensor) -> Output:
        values = self._of_answer(inputs) if self.kind == "answer" else inputs
        if self.positive is not None:
            other = torch.zeros_like(values) if self.kind == "logits" else 1 - values
            values = torch.cat([other, values] if self.positive else [values, other], 1)
        scores = (values if self.kind == "logits" else values.clamp(min=_FLOOR).log()).log_softmax(
            1
        )
        return Output(scores, scores[:, 0] * 0, inputs)

    def fit(self, inputs: Tensor, target: Tensor) -> None:
        if self.kind == "answer":
            classes = len(self.confusion)
            counts = inputs[:, :-1].T @ F.one_hot(target, classes).float() + 2 / classes
            self.confusion = F.normalize(counts.fill_diagonal_(0), p=1, dim=1)

    def _of_answer(self, inputs: Tensor) -> Tensor:
        """An answer that is no class has no feature set, and so all classes are alike."""
        answer, doubt = inputs[:, :-1], 0.5 * (1 - inputs[:, -1:] / self.top)
        return answer * (1 - doubt) + answer @ self.confusion * doubt
