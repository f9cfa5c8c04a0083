"""The loss and a method's own terms, at each step of an epoch."""

import re

import torch
from torch import Tensor

from abstain.metrics.samples import COLUMNS
from abstain.runtime.errors import require

LOSS = "surrogate_loss"
_TAKEN = (*COLUMNS, "margin", "rejector")


class StepValues:
    """Collects named numbers on their device, and reads them back only once, at the epoch's end."""

    def __init__(self) -> None:
        self._sizes: list[int] = []
        self._values: dict[str, dict[int, Tensor]] = {}

    def __len__(self) -> int:
        return len(self._sizes)

    def add(self, values: dict[str, Tensor], size: int) -> None:
        """Add a step of `size` samples. A name may come at some steps only."""
        for name, value in values.items():
            self._values.setdefault(name, {})[len(self._sizes)] = value
        self._sizes.append(size)

    def steps(self) -> list[dict[str, float]]:
        """Return each step's values. Those of a stack are means over its members."""
        steps: list[dict[str, float]] = [{} for _ in self._sizes]
        for name, values in self._values.items():
            for step, value in zip(values, _read(values).mean(1).tolist(), strict=True):
                steps[step][name] = value
        return steps

    def term_means(self, split: str) -> dict[str, list[float]]:
        """Return each term's mean over the samples for each member, by its name in metrics.csv."""
        means = {}
        for name, values in self._values.items():
            if name != LOSS:
                sizes = torch.tensor([self._sizes[step] for step in values], dtype=torch.float64)
                means[f"{split}_{name}"] = (sizes @ _read(values) / sizes.sum()).tolist()
        return means


def check_names(terms: dict[str, Tensor]) -> dict[str, Tensor]:
    for name in terms:
        plain = isinstance(name, str) and re.fullmatch(r"[\w./-]+", name) and name not in _TAKEN
        require(bool(plain), "a logged term's name", f"one word other than {_TAKEN}", repr(name))
    return terms


def _read(values: dict[int, Tensor]) -> Tensor:
    stacked = torch.stack(list(values.values())).cpu().double()
    return stacked.view(len(values), -1)
