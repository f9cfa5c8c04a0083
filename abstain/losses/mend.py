"""An auxiliary cross-entropy term, which keeps a method's training from collapsing."""

from functools import partial

from torch import Tensor, nn

from abstain.losses.batch import Batch, Output, StepNetwork
from abstain.losses.margins import cross_entropy
from abstain.losses.surrogate import Surrogate


class Mended(Surrogate):
    """Wraps a method and adds `weight` × cross-entropy to its objective.

    With `fade`, the weight falls linearly to 0 during training. The term changes the gradient but
    not the value, so the logged loss is still that of the wrapped method.
    """

    def __init__(self, method: Surrogate, weight: float, fade: bool) -> None:
        nn.Module.__init__(self)  # the cost stays with the method
        self.method = method
        self.weight = weight
        self.fade = fade

    def objective(self, output: Output, batch: Batch) -> Tensor:
        return self.method.objective(output, batch) + self._term(output, batch)

    def training_loss(self, network: StepNetwork, batch: Batch) -> Tensor:
        return self.method.training_loss(network, batch) + self._term(network(batch.inputs), batch)

    def _term(self, output: Output, batch: Batch) -> Tensor:
        """Return 0, with the gradient of the weighted cross-entropy."""
        weight = self.weight * (1 - batch.progress if self.fade else 1)
        term = weight * batch.risk(partial(cross_entropy, output.scores), batch.target)
        return term - term.detach()
