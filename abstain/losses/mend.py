"""The mend against collapse: a cross-entropy term beside any method's loss."""

from functools import partial

from torch import Tensor, nn

from abstain.losses.batch import Batch, Output
from abstain.losses.margins import cross_entropy
from abstain.losses.surrogate import Surrogate


class Mended(Surrogate):
    """A method whose objective gains `weight` × cross-entropy, which `fade` takes linearly to 0.

    The term adds its gradient but not its value, so that the logged loss is the method's own.
    """

    def __init__(self, method: Surrogate, weight: float, fade: bool) -> None:
        nn.Module.__init__(self)  # the cost stays with the method
        self.method, self.weight, self.fade = method, weight, fade

    def objective(self, output: Output, batch: Batch) -> Tensor:
        loss = self.method.objective(output, batch)
        weight = self.weight * (1 - batch.progress if self.fade else 1)
        term = weight * batch.risk(partial(cross_entropy, output.scores), batch.target)
        return loss + (term - term.detach())
