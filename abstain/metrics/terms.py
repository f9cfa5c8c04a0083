"""Records the loss, and the terms that a method logs, at each step of an epoch."""

import re
from bisect import bisect_right
from itertools import accumulate

import torch
from torch import Tensor

from abstain.metrics.collecting import Collector
from abstain.metrics.samples import COLUMNS
from abstain.runtime.errors import require

LOSS = "surrogate_loss"
_RESERVED_NAMES = (*COLUMNS, "margin", "rejector")


class StepValues:
    """Collects named values on their device, and copies them to the CPU only at the epoch's end."""

    def __init__(self) -> None:
        self._sizes: list[int] = []
        # For each name: the steps that logged it, and its values as [members, those steps].
        self._steps: dict[str, list[int]] = {}
        self._values: dict[str, Collector[Tensor]] = {}

    def __len__(self) -> int:
        return len(self._sizes)

    def add(self, values: dict[str, Tensor], size: int) -> None:
        """Record the values of a step with `size` samples. A name need not appear at every step."""
        for name, value in values.items():
            if name not in self._steps:
                self._steps[name] = []
                self._values[name] = Collector(torch.column_stack)
            self._steps[name].append(len(self._sizes))
            self._values[name].add(value)
        self._sizes.append(size)

    def steps(self) -> list[dict[str, float]]:
        """Return each step's values. For a stack of models, they are means over its members."""
        steps: list[dict[str, float]] = [{} for _ in self._sizes]
        for name, numbers in self._steps.items():
            for step, value in zip(numbers, self._read(name).mean(1).tolist(), strict=True):
                steps[step][name] = value
        return steps

    def step_of(self, row: int) -> tuple[int, slice]:
        """Return the step that held the epoch's `row`-th sample, and all the rows of that step."""
        ends = list(accumulate(self._sizes))
        step = bisect_right(ends, row)
        return step, slice(ends[step] - self._sizes[step], ends[step])

    def terms_not_finite(self, step: int, member: int) -> list[str]:
        """Return the names of the terms that a member logged as NaN or infinite at this step."""
        logged = {
            name: self._read(name)[numbers.index(step), member]
            for name, numbers in self._steps.items()
            if name != LOSS and step in numbers
        }
        return [name for name, value in logged.items() if not value.isfinite()]

    def term_means(self, split: str) -> dict[str, list[float]]:
        """Return the mean over the samples of each logged term, keyed by its name in metrics.csv.

        Each list has one mean for each member of a stack.
        """
        means = {}
        for name, numbers in self._steps.items():
            if name != LOSS:
                sizes = torch.tensor([self._sizes[step] for step in numbers], dtype=torch.float64)
                means[f"{split}_{name}"] = (sizes @ self._read(name) / sizes.sum()).tolist()
        return means

    def _read(self, name: str) -> Tensor:
        """Return a name's values on the CPU, as float64 [steps, members]."""
        return self._values[name].joined().cpu().double().T.contiguous()


def check_names(terms: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return `terms`, after checking that each name is one word and is not reserved."""
    for name in terms:
        is_word = isinstance(name, str) and re.fullmatch(r"[\w./-]+", name) is not None
        valid = is_word and name not in _RESERVED_NAMES
        require(valid, "a logged term's name", f"one word other than {_RESERVED_NAMES}", repr(name))
    return terms
