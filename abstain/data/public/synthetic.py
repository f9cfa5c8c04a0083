"""Overlapping Gaussian classes with a known posterior, so a run's true excess risk is known."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from abstain.data.loader import derived_seed, take
from abstain.data.module import Corpus, DataModule
from abstain.data.scaling import moments
from abstain.data.splits import Splits
from abstain.runtime.errors import require
from abstain.tables.schema import Schema

_TEST_ROWS = 20_000
_MAX_ELEMENTS = 10**8


class Synthetic(DataModule):
    """Overlapping Gaussian classes, whose true class probabilities are known.

    The classes are equally likely and have unit variance. Their means lie on a circle in the first
    two features. A run on this data also reports its excess over the Bayes risk. That is computed
    from the true probabilities, so the labels add no noise to it, and it is never negative.

    Args:
        samples: the number of training rows. The validation split has a quarter as many. All seeds
            test on the same 20,000 rows.
        classes: the number of classes.
        features: the number of features. All but the first two are noise.
        separation: the distance between the means of neighbouring classes.
        batch_size: the number of rows in a training batch, over all devices.
    """

    small = True

    def __init__(
        self,
        seed: int,
        samples: int = 1600,
        classes: int = 4,
        features: int = 8,
        separation: float = 3.0,
        batch_size: int = 128,
    ) -> None:
        super().__init__(seed, batch_size)
        require(samples >= 4, "data.samples", "at least 4", samples)
        for name, count in ("classes", classes), ("features", features):
            require(2 <= count <= 1000, f"data.{name}", "from 2 to 1,000", count)
        limit = _MAX_ELEMENTS // max(classes, features)
        require(samples <= limit, "data.samples", f"at most {limit:,} to fit in memory", samples)
        require(0 <= separation <= 1000, "data.separation", "from 0 to 1,000", separation)
        self.samples = samples
        self.shape = (classes, features, separation)
        angles = 2 * math.pi * torch.arange(classes) / classes
        self.means = torch.zeros(classes, features)
        radius = separation / (2 * math.sin(math.pi / classes))
        self.means[:, :2] = radius * torch.column_stack([angles.cos(), angles.sin()])

    def load(self) -> Corpus:
        sizes = [_TEST_ROWS, self.samples, self.samples // 4]
        test_features, test_targets = self._draw(_TEST_ROWS, "test")
        features, targets = self._draw(sum(sizes[1:]), self.seed)
        self.features = torch.cat([test_features, features])
        targets = torch.cat([test_targets, targets])
        test, train, val = torch.arange(sum(sizes)).split(sizes)
        names = [str(number) for number in range(len(self.means))]
        splits = Splits(train, val, test)
        fitted_rows = self.splits_to_fit(splits, targets, names).train
        mean, std = moments([self.features[fitted_rows]])
        schema = Schema(names, [self.means.shape[1]], "float32", mean, std)
        # All means are equally far from the origin, so their norms cancel.
        posterior = (self.features.double() @ self.means.double().T).softmax(1).float()
        return Corpus("synthetic", targets, splits, schema, str(self.shape), posterior=posterior)

    def read(self, batches: list[Tensor], training: bool) -> Iterator[Tensor]:
        return iter(take(self.features, batches, self.device))

    def _draw(self, rows: int, key: object) -> tuple[Tensor, Tensor]:
        generator = torch.Generator().manual_seed(derived_seed("synthetic", key))
        targets = torch.randint(len(self.means), (rows,), generator=generator)
        noise = torch.randn(rows, self.means.shape[1], generator=generator)
        return self.means[targets] + noise, targets
