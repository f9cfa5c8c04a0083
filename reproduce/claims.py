"""The comparisons that the paper's claims rest on, paired over the seeds."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from abstain.reports.rows import Block, Row, cost_series, grouped

_LOSS, _ERROR = "abstention_loss", "misclassification_error"


def compare(published: Sequence[Block], blocks: Sequence[Block]) -> list[dict[str, Any]]:
    """A record for each pair. Its claim says that the difference is below 0."""
    records = []
    for claim, metric, lower, higher in _pairs(published, blocks):
        gap = lower.less(higher, metric)
        records.append(
            {"claim": claim, "dataset": lower.data, "metric": metric}
            | {"method": lower.method, "cost": lower.cost}
            | {"rival": higher.method, "rival_cost": higher.cost}
            | {"seeds": gap.count if gap else 0, "difference": gap and gap.mean}
            | {"ci95": gap and gap.half, "p": gap and gap.p}
        )
    return records


def _pairs(
    published: Sequence[Block], blocks: Sequence[Block]
) -> Iterator[tuple[str, str, Row, Row]]:
    for block in published:
        rows = {row.method: row for row in block.rows}
        for method in ("mcs", "acs"):
            yield "MCS and ACS have a lower L0-1-c than CS", _LOSS, rows[method], rows["cs"]
            yield "MCS and ACS have a lower error than CS", _ERROR, rows[method], rows["cs"]
        best = "acs" if block.data == "cifar10" else "mcs"
        for claim, metric, winner in (
            ("The published winner has the lowest L0-1-c", _LOSS, best),
            ("ACS has the lowest error", _ERROR, "acs"),
        ):
            rivals = (row for row in block.rows if row.published and row.method != winner)
            yield from ((claim, metric, rows[winner], rival) for rival in rivals)
        for method in ("mcs", "acs"):
            yield "Not claimed: MCS and ACS beat chow", _LOSS, rows[method], rows["chow"]

    for group in grouped(blocks, lambda block: block.data):
        for series in cost_series([row for block in group for row in block.rows]):
            yield "L0-1-c rises with c", _LOSS, series[0], series[-1]
            yield "The error rises with c", _ERROR, series[0], series[-1]
            for cheap, dear in pairwise(series):
                yield (
                    "Not claimed: rejection falls at each rise of c",
                    "rejection_ratio",
                    dear,
                    cheap,
                )
