"""Records the loss, and the terms that a method logs, at each step of an epoch."""

import re
from bisect import bisect_right
from itertools import accumulate

import torch
from torch import Tensor

from abstain.metrics.samples import COLUMNS
from abstain.runtime.errors import require

LOSS = "surrogate_loss"
_RESERVED_NAMES = (*COLUMNS, "margin", "rejector")


class StepValues:
    """Collects named values on their device, and copies them to the CPU only at the epoch's end."""

    def __init__(self) -> None:
        self._sizes: list[int] = []
        self._values: dict[str, dict[int, Tensor]] = {}

    def __len__(self) -> int:
        return len(self._sizes)

    def add(self, values: dict[str, Tensor], size: int) -> None:
        """Record the values of a step with `size` samples. A name need not appear at every step."""
        for name, value in values.items():
            self._values.setdefault(name, {})[len(self._sizes)] = value
        self._sizes.append(size)

    def steps(self) -> list[dict[str, float]]:
        """Return each step's values. For a stack of models, they are means over its members."""
        steps: list[dict[str, float]] = [{} for _ in self._sizes]
        for name, values in self._values.items():
            for step, value in zip(values, _read(values).mean(1).tolist(), strict=True):
                steps[step][name] = value
        return steps

    def step_of(self, row: int) -> tuple[int, slice]:
        """Return the step that held the epoch's `row`-th sample, and all the rows of that step."""
        ends = list(accumulate(self._sizes))
        step = bisect_right(ends, row)
        return step, slice(ends[step] - self._sizes[step], ends[step])

    def terms_not_finite(self, step: int, member: int) -> list[str]:
        """Return the names of the terms that a member logged as NaN or infinite at this step."""
        return [
            name
            for name, values in self._values.items()
            if name != LOSS and step in values and not values[step].reshape(-1)[member].isfinite()
        ]

    def term_means(self, split: str) -> dict[str, list[float]]:
        """Return the mean over the samples of each logged term, keyed by its name in metrics.csv.

        Each list has one mean for each member of a stack.
        """
        means = {}
        for name, values in self._values.items():
            if name != LOSS:
                sizes = torch.tensor([self._sizes[step] for step in values], dtype=torch.float64)
                means[f"{split}_{name}"] = (sizes @ _read(values) / sizes.sum()).tolist()
        return means


def check_names(terms: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return `terms`, after checking that each name is one word and is not reserved."""
    for name in terms:
        is_word = isinstance(name, str) and re.fullmatch(r"[\w./-]+", name) is not None
        valid = is_word and name not in _RESERVED_NAMES
        require(valid, "a logged term's name", f"one word other than {_RESERVED_NAMES}", repr(name))
    return terms


def _read(values: dict[int, Tensor]) -> Tensor:
    """Return the values on the CPU, as float64 [steps, members]."""
    stacked = torch.stack(list(values.values())).cpu().double()
    return stacked.view(len(values), -1)
