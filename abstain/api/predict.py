"""`abstain predict` as a function. In Python, `abstain.load(run).predict` returns a DataFrame."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from abstain.api.load import load
from abstain.decisions.costs import costs_from
from abstain.deploy.model import Model, Request
from abstain.deploy.output import write_decisions
from abstain.tables.delimited import Hints


def write_predictions(
    file: BinaryIO,
    run: Path,
    data: Path,
    *,
    certified: bool,
    cost: float | None,
    costs: Any,
    budget: str | None,
    details: bool,
    reasons: bool,
    audit: str | None,
    seed: int | None,
    queue: Path | None,
    ids: Sequence[str],
    escape: bool,
    trust: Collection[str],
    hints: Mapping[str, str],
) -> Model:
    """Write the decisions as CSV, a batch at a time, and return the model that made them."""
    request = Request.parse(budget, details, audit, seed, reasons, queue)
    model: Model = load(run, certified, trust).with_costs(costs_from(cost, costs))
    frames = model.predict_in_batches(data, request, Hints(**hints), list(dict.fromkeys(ids)))
    # A queue is written first, so that no decisions go out without it.
    write_decisions(list(frames) if queue else frames, file, escape)
    return model
