"""The paired comparisons that the paper's claims rest on, and the verdict on each claim."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from abstain.config.identity import grouped
from abstain.reports.rows import Block, Row, cost_series
from abstain.reports.statistics import LEVEL
from abstain.reports.tables.plain import markdown_rows
from reproduce.pages import Record

_LOSS, _ERROR = "abstention_loss", "misclassification_error"


def compare(blocks: Sequence[Block], column: str | None = None) -> list[dict[str, Any]]:
    """A record for each pair. Its claim says that the difference is below 0.

    `column` takes the place of the data set's name.
    """
    published = [block for block in blocks if any(row.published for row in block.rows)]
    records = []
    for claim, metric, lower, higher in _pairs(published, blocks):
        gap = lower.less(higher, metric)
        records.append(
            {"claim": claim, "dataset": column or lower.data, "metric": metric}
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


def verdict(comparisons: Sequence[Record]) -> str:
    """On a claim that all these differences are below 0."""
    if not comparisons:
        return ""
    known = [each for each in comparisons if each["difference"]]
    below = [float(each["difference"]) < 0 for each in known]
    clear = [bool(each["p"]) and float(each["p"]) < LEVEL for each in known]
    word = "open"
    if any(sure and not agrees for sure, agrees in zip(clear, below, strict=True)):
        word = "**fails**"
    elif all(clear) and len(known) == len(comparisons):
        word = "**holds**"
    return f"{word}, {sum(below)}/{len(comparisons)}"


def claims_table(comparisons: list[Record]) -> str:
    datasets = list(dict.fromkeys(each["dataset"] for each in comparisons))
    claims = grouped(comparisons, lambda each: each["claim"])
    lines = [
        [claim[0]["claim"], *(verdict([c for c in claim if c["dataset"] == d]) for d in datasets)]
        for claim in sorted(claims, key=lambda claim: claim[0]["claim"].startswith("Not claimed"))
    ]
    return markdown_rows(["claim", *datasets], lines)
