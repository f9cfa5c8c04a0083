"""A certificate: promises about a model's decisions, and the thresholds that keep them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from abstain.decisions.costs import GRADES, Costs
from abstain.decisions.thresholds import Thresholds

NO_DRIFT = "It assumes no drift: later data must come from the same distribution as these samples."
OUTDATED = (
    "An earlier release made this certificate, and counted the rows of a group as independent. "
    "Its promise may be false, so it must be made again with `abstain certify`."
)
OVER_ALL_CLASSES = "It holds for all classes together, and not for each class by itself."


@dataclass(frozen=True)
class Limit:
    """A promise as the user states it: an upper limit on a share of the rows.

    Args:
        kind: "max_error", "max_missed" or "max_rejection". `Promise` says what each limits.
        class_name: the class that the promise is about, or None for all classes together.
    """

    kind: str
    limit: float
    class_name: str | None = None

    def subject(self) -> str:
        """Say what is limited, in words that can follow "at most 2% of"."""
        if self.kind == "max_rejection":
            return "the samples go to review"
        if self.kind == "max_missed":
            return f"the samples of {self.class_name!r} get a wrong answer"
        if self.class_name:
            return f"the answers {self.class_name!r} are wrong"
        return "the answers are wrong"

    def to_json(self) -> dict[str, Any]:
        return {"kind": self.kind, "limit": self.limit, "class": self.class_name}


def describe_limits(limits: Sequence[Limit], confidence: float, by: str | None = None) -> str:
    """Return promises that hold together, perhaps in each segment of a column, as one clause."""
    *first, last = (f"at most {100 * limit.limit:g}% of {limit.subject()}" for limit in limits)
    joined = f"{', '.join(first)} and {last}" if first else last
    where = f" in each segment of {by!r}" if by else ""
    return f"{joined}{where}, with {100 * confidence:g}% confidence"


@dataclass(frozen=True)
class Certificate:
    """Promises that hold together with the stated confidence, under these thresholds.

    Args:
        number: counts a run's certificates from 1.
        threshold: for every answer that is not in `class_thresholds`. It may be −∞.
        evidence: what was measured on the samples that showed the promises, as JSON values.
        uncalibrated: whether the thresholds are for another model's own answer and its log-odds.
        outdated: whether it counted grouped rows as independent, and so proves nothing.
        by, segments: a column, and those of its values in each of which the promises hold.
    """

    number: int
    limits: Sequence[Limit]
    confidence: float
    threshold: float
    class_thresholds: dict[str, float] = field(default_factory=dict)
    evidence: dict[str, Any] = field(default_factory=dict)
    uncalibrated: bool = False
    outdated: bool = False
    by: str | None = None
    segments: Sequence[str] = ()

    @property
    def promise(self) -> str:
        return describe_limits(self.limits, self.confidence, self.by)

    @property
    def assumption(self) -> str:
        if self.outdated:
            return OUTDATED
        sentences = [NO_DRIFT]
        if self._has_classes and not any(limit.class_name for limit in self.limits):
            sentences.append(OVER_ALL_CLASSES)
        if self.by:
            sentences.append(
                f"It covers only these segments: {', '.join(map(repr, self.segments))}."
            )
        return " ".join(sentences)

    @property
    def _has_classes(self) -> bool:
        """Whether its samples have real classes, which graded answers do not."""
        classes = tuple(shares["class"] for shares in self.evidence.get("class_shares", ()))
        return classes != GRADES

    @property
    def always_answers(self) -> bool:
        return self.threshold == -math.inf and not self.class_thresholds

    def thresholds(self, classes: Sequence[str]) -> Thresholds:
        by_class = {classes.index(name): value for name, value in self.class_thresholds.items()}
        return Thresholds(self.threshold, by_class, self.uncalibrated)

    def describe_thresholds(self) -> str:
        shared = f"{self.threshold:.6g}"
        if not self.class_thresholds:
            return shared
        by_class = [
            f"{threshold:.6g} for the answer {name!r}"
            for name, threshold in self.class_thresholds.items()
        ]
        return f"{', '.join(by_class)}, and else {shared}"

    def to_json(self) -> dict[str, Any]:
        """Return the content of its file, which `abstain.certify` also returns."""
        overall = {limit.kind: limit.limit for limit in self.limits if not limit.class_name}
        return {
            "number": self.number,
            **overall,
            "promises": [limit.to_json() for limit in self.limits],
            "confidence": self.confidence,
            "promise": self.promise,
            "assumption": self.assumption,
            "threshold": self.threshold if math.isfinite(self.threshold) else None,
            "thresholds": self.class_thresholds,
            "uncalibrated": self.uncalibrated,
            "outdated": self.outdated,
            "by": self.by,
            "segments": list(self.segments),
            **self.evidence,
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        limits = [Limit(x["kind"], x["limit"], x["class"]) for x in stored["promises"]]
        threshold = -math.inf if stored["threshold"] is None else float(stored["threshold"])
        terms = stored["number"], limits, stored["confidence"], threshold, stored["thresholds"]
        other_keys = stored.keys() - cls(*terms).to_json().keys()
        evidence = {key: stored[key] for key in stored if key in other_keys}
        scope = stored.get("by"), tuple(stored.get("segments", ()))
        return cls(*terms, evidence, stored["uncalibrated"], stored["outdated"], *scope)


def describe_rule(
    costs: Costs, certificate: Certificate | None, has_guard: bool, subject: str = "model"
) -> str:
    """Say in words where a model's rule comes from, and when it abstains."""
    if certificate is None:
        origin = f"the least expected cost ({costs})"
        if costs.is_plain:
            origin = f"the {subject}'s own, for a cost of {costs.review}"
        return f"{origin}: it abstains where the score is <= 0."
    origin = f"certificate {certificate.number}, that {certificate.promise}"
    if certificate.outdated:
        origin += " (it must be made again)"
    if not certificate.always_answers:
        return f"{origin}: it abstains where the score is <= {certificate.describe_thresholds()}."
    if has_guard:
        return f"{origin}: it abstains only on unfamiliar rows."
    return f"{origin}: it never abstains."
