"""The rows of the paper's CIFAR-10 experiment, with intervals and tests over the test images.

All runs share one test set, and a CPU affords one seed. So an interval says how far a figure would
move with other test images, and nothing about another seed.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from abstain.config.identity import Settings
from abstain.decisions.costs import Costs
from abstain.reports.entries import Entry
from abstain.reports.published import published_row
from abstain.reports.rows import Row, make_rows
from abstain.reports.statistics import Estimate, estimate

METHODS = ("ce", "cs", "ramaswamy", "two_stage", "mcs", "acs", "chow")
VARIANTS = ("as published", "with a floor", "smooth", "mended")
_OVER_IMAGES = "On cifar10, intervals and tests are over the test images, not over seeds."


def variant(settings: Settings) -> str:
    """One of `VARIANTS` for MCS and ACS, and empty for any other method."""
    if settings["method"] not in ("mcs", "acs"):
        return ""
    if settings["mend.enabled"]:
        return "mended"
    if settings.get("method.floor"):
        return "with a floor"
    return "as published" if settings["method.psi"] == "hinge" else "smooth"


class ImageRow(Row):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.variant = variant(self.settings)
        self.varied = {"variant": self.variant}
        self.shown = self.varied
        self.published = published_row(self.data, self.cost, self.method)

    @property
    def objective(self) -> str:
        return f"{self.method} ({self.variant})" if self.variant else str(self.method)

    def label_without(self, *keys: str) -> str:
        return f"{self.method}, {self.variant}" if self.variant else str(self.method)

    def metric(self, metric: str, split: str = "test", rule: str | None = None) -> Estimate | None:
        if split != "test" or rule or metric not in self._by_image:
            return super().metric(metric, split, rule)
        return self._estimate(self._by_image[metric])

    def less(self, other: Row, metric: str = "abstention_loss") -> Estimate | None:
        assert isinstance(other, ImageRow)
        if metric not in self._by_image or metric not in other._by_image:
            return None
        return self._estimate(self._by_image[metric] - other._by_image[metric])

    def _estimate(self, values: np.ndarray) -> Estimate | None:
        found = estimate(values.tolist(), overlap=0)
        return found and replace(found, count=len(self.finished))

    @cached_property
    def _by_image(self) -> dict[str, np.ndarray]:
        """For each metric, a number an image: their mean is the metric, pooled over the seeds."""
        if not (outputs := [entry.run.outputs("test") for entry in self.finished]):
            return {}
        answered = np.stack([each.predictions.score > 0 for each in outputs])
        errors = (answered & np.stack([each.wrong for each in outputs])).mean(0)
        answers = answered.mean(0)
        values = {
            "abstention_loss": Costs(self.cost).price(errors, 1 - answers),
            "rejection_ratio": 1 - answers,
        }
        if answers.any():  # a ratio of two means, by the delta method
            ratio = errors.sum() / answers.sum()
            values["misclassification_error"] = ratio + (errors - ratio * answers) / answers.mean()
        return values


def image_rows(entries: Sequence[Entry]) -> list[ImageRow]:
    """In the order of Table 1."""
    marked = [replace(each, remarks=[*each.remarks, _OVER_IMAGES]) for each in entries]
    rows = [ImageRow(row.entries, cites_paper=True) for row in make_rows(marked)]
    return sorted(rows, key=lambda r: (METHODS.index(r.method), ("", *VARIANTS).index(r.variant)))
