"""Which figures a report shows: at most four a data set, however large the sweep."""

import re
from collections.abc import Callable, Sequence
from itertools import count
from statistics import fmean, median_low
from typing import TypeVar

from abstain.config.identity import grouped
from abstain.reports.figures.coverage import risk_coverage
from abstain.reports.figures.dynamics import dynamics
from abstain.reports.figures.effects import cost_effect, sample_effect
from abstain.reports.figures.layout import MOST, RenderedFigure
from abstain.reports.rows import Block, Row, cost_series, size_series

T = TypeVar("T")


def make_figures(blocks: Sequence[Block], spread: str) -> dict[str, RenderedFigure]:
    """Draw a report's figures, and return them by file name without the extension."""
    figures: dict[str, RenderedFigure] = {}
    finished = (block for block in blocks if block.finished)
    for group in grouped(finished, lambda block: (block.data, block.costs.heading)):
        stem = re.sub(r"\W", "_", group[0].data.lower())[:60]
        stems = (f"{stem}_{number}" if number > 1 else stem for number in count(1))
        stem = next(candidate for candidate in stems if f"{candidate}-risk-coverage" not in figures)

        best_rows, remark = _best(main_block(group).finished, _validation_loss)
        trained = [row for row in best_rows if row.finished[0].result["epochs"]]
        if trained:
            figures[f"{stem}-dynamics"] = dynamics(trained, remark)
        figures[f"{stem}-risk-coverage"] = risk_coverage(best_rows, spread, remark)
        cost_lines = cost_series([row for block in group for row in block.rows])
        if cost_lines:
            figures[f"{stem}-cost"] = cost_effect(*_best(cost_lines, _series_loss))
        size_lines = size_series(main_block(group).rows)
        if size_lines:
            figures[f"{stem}-samples"] = sample_effect(*_best(size_lines, _series_loss))
    return figures


def main_block(blocks: Sequence[Block]) -> Block:
    """Return the block with the most finished rows.

    Ties go to a block with published results, and then to the block with the median cost.
    """
    middle = median_low(block.cost for block in blocks)
    return max(
        blocks, key=lambda b: (len(b.finished), any(r.published for r in b.rows), b.cost == middle)
    )


def _validation_loss(row: Row) -> float:
    return row.mean_loss("val")


def _series_loss(series: list[Row]) -> float:
    return fmean(map(_validation_loss, series))


def _best(items: list[T], loss: Callable[[T], float]) -> tuple[list[T], str]:
    """Keep the items with the lowest loss, at most one per line colour, in their original order.

    Also return a remark for the caption, which is empty unless items were dropped.
    """
    kept = sorted(items, key=loss)[:MOST]
    remark = f"The best {MOST} of {len(items)} on validation data. " if len(items) > MOST else ""
    return [item for item in items if item in kept], remark
