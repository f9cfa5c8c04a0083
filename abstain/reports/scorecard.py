"""A scorecard's coefficients in the units of its table's columns, as tables for the report."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from abstain.config.scorecard import is_scorecard
from abstain.decisions.calibration import Calibration
from abstain.decisions.policy import Policy
from abstain.deploy.text_tables import TextTable
from abstain.runs.records import BlendRecord, ModelRecord
from abstain.runs.run import Run
from abstain.tables.columns import Column, spans

_BLEND_WEIGHTS = "network.weights"
_TEMPERATURE = "surrogate.temperature"
_HEAD = "network.members.{number}.predictor.head.{name}"
_DATE_PARTS = {
    "days": "days since 1970",
    "month": "month (1 to 12)",
    "day": "day of the month",
    "day_of_week": "weekday (Monday is 0)",
    "hour": "hour (0 to 23)",
}


class _Term(NamedTuple):
    """A line of the scorecard. A number's `points` are for each unit above its `origin`."""

    column: str
    applies: str
    points: np.ndarray
    origin: float | None = None


def scorecard_tables(run: Run) -> list[TextTable]:
    """Return the tables from which a scorecard's answers follow, or none for any other run."""
    record = run.model_record() if is_scorecard(run.config()) else None
    if not (record and isinstance(record.scorer, BlendRecord)):
        return []
    classes = record.data.classes
    policy = run.policy(record)
    coefficients, intercept = _linear_model(run, record, record.scorer.folds)
    terms = [_Term("(start)", "always", intercept)]
    for column, span in spans(record.data.columns or []):
        terms.extend(_terms(column, coefficients[span]))
    rows = [
        [
            term.column,
            term.applies,
            "" if term.origin is None else f"{term.origin:.15g}",
            *map(_number, term.points[1:] - term.points[0]),
        ]
        for term in terms
    ]
    header = ["Column", "Applies", "Origin", *(f"Points for {name}" for name in classes[1:])]
    tables = [TextTable(_instructions(record, policy), header, rows)]
    if policy.calibration is not None:
        tables.append(_calibration_table(policy.calibration, classes))
    return tables


def _linear_model(run: Run, record: ModelRecord, folds: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the coefficients [features, K] of the unscaled features, and the intercept [K]."""
    arrays = run.weight_arrays(
        lambda key: key in (_BLEND_WEIGHTS, _TEMPERATURE) or ".predictor.head." in key
    )
    shares = np.tile(arrays[_BLEND_WEIGHTS].astype(np.float64), folds) / folds
    shares /= arrays.get(_TEMPERATURE, 1.0)

    def blended(name: str) -> np.ndarray:
        of_members = [arrays[_HEAD.format(number=n, name=name)] for n in range(len(shares))]
        return np.tensordot(shares, of_members, 1)

    coefficients = (blended("weight") / np.array(record.data.std)).T
    return coefficients, blended("bias") - np.array(record.data.mean) @ coefficients


def _terms(column: Column, coefficients: np.ndarray) -> Iterator[_Term]:
    """Yield the lines of one column, from the coefficients of its features."""
    name = column["name"]
    if column["kind"] == "category":
        flags = column.get("flags", len(column["categories"]))
        for code, value in enumerate(column["categories"]):
            points = coefficients[min(code, flags)]
            if "rates" in column:
                points = points + np.array(column["rates"][code]) @ coefficients[flags + 1 :]
            applies = f"if = {value}"
            if value == column["gap"]:  # which may be a word, such as NA
                applies = f"{applies} or missing" if value else "if missing"
            yield _Term(name, applies, points)
        return
    for part, points in zip(column["parts"], coefficients, strict=False):
        unit = _DATE_PARTS.get(part["part"])
        yield _Term(name, f"per unit of {unit}" if unit else "per unit", points, part["offset"])
    if column["gaps"]:
        yield _Term(name, "if missing", coefficients[-1])


def _instructions(record: ModelRecord, policy: Policy) -> str:
    sentences = [
        "To find the scorecard's answer, add up each class's points.",
        f"The class {record.data.classes[0]} always has 0.",
        'A line "per unit" gives its points times (value − origin), and nothing if the value is '
        "missing. No value is clipped. Percentages count as fractions, and durations in seconds.",
        'A line "if" gives its points where it applies. A value without a line gives nothing.',
    ]
    if policy.rule == "confidence":
        sentences.append(
            "An automatic answer is the class with the most points. This table does not show "
            "which rows go to review instead."
        )
    else:
        sentences.append(
            "Under these prices the scorecard is logistic regression: a class's probability is "
            "e^points, divided by the sum of those. An automatic answer is the class of least "
            "expected cost under these probabilities."
        )
    return " ".join(sentences)


def _calibration_table(calibration: Calibration, classes: list[str]) -> TextTable:
    title = (
        "An update has calibrated those probabilities, so take one more step before choosing the "
        "answer. For each class, find how much of each range below lies between 0 and the class's "
        "ln(probability). Multiply each of those lengths by its range's slope, and subtract the "
        "products from the class's start. The result is its new points. Turn the new points into "
        "probabilities as before."
    )
    rows = [["start", *map(_number, calibration.bias)]]
    for (upper, lower), slopes in zip(
        pairwise(calibration.knots), calibration.slopes.T, strict=True
    ):
        rows.append([f"slope from {upper:g} to {lower:g}", *map(_number, slopes)])
    return TextTable(title, ["", *classes], rows)


def _number(value: float) -> str:
    return f"{value:.6g}"
