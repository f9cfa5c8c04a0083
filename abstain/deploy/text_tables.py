"""Small tables of text, which a command prints and a page shows."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from abstain.decisions.costs import LOSS, Costs, Prices
from abstain.runtime.messages import printable
from abstain.runtime.text import text_table

_HEADING_WIDTH = 18


@dataclass(frozen=True)
class TextTable:
    title: str
    header: list[str]
    rows: list[list[str]]

    def text(self) -> str:
        """Return the table for a terminal, with each long heading on several lines."""
        headings = [textwrap.wrap(printable(x)[:60], _HEADING_WIDTH) for x in self.header]
        height = max(map(len, headings))
        padded = [[""] * (height - len(lines)) + lines for lines in headings]
        header, *further_lines = zip(*padded, strict=True)
        rows = [[printable(cell)[:60] for cell in row] for row in self.rows]
        title = textwrap.wrap(printable(self.title), 100)
        return "\n".join([*title, text_table(header, [*further_lines, *rows])])


def format_share(share: Sequence[Any] | None) -> str:
    """Format a `Share`, or the list that it is stored as, with any interval in brackets."""
    if share is None:
        return "-"
    value, low, high = share
    if low is None:
        return f"{value:.1%}"
    digits = 1 if high > 0.1 else 2
    return f"{value:.{digits}%} ({100 * low:.{digits}f}-{100 * high:.{digits}f})"


def format_cost(cost: Sequence[Any] | None, costs: Costs) -> str:
    """Format a mean cost like a share, in the unit of the prices."""
    if cost is None or costs.is_plain:
        return format_share(cost)
    value, low, high = cost
    if low is None:
        return costs.number(value)
    return f"{costs.number(value)} ({costs.number(low)}-{costs.number(high)})"


def cost_heading(costs: Costs) -> str:
    unit = LOSS if costs.is_plain else costs.unit
    return f"cost per case ({unit})" if unit else "cost per case"


def segment_tables(
    column: str, figures: Sequence[Mapping[str, Any]], prices: Prices, source: str = ""
) -> list[TextTable]:
    """Lay out `segment_figures`: one table of the segments, and one of each class in each.

    Graded answers have no real classes, and so get only the first table.

    Args:
        source: words for the title, that say which rows the figures are from.
    """
    costs = prices.costs
    header = [column, "cases", "share of its cases sent to review"]
    rows = [[x["segment"], f"{x['samples']:,}", format_share(x["reviewed"])] for x in figures]
    has_intervals = any(x["reviewed"] and x["reviewed"][1] is not None for x in figures)
    title = f"By {column!r}{source}{', with 95% intervals' if has_intervals else ''}:"
    if not any(x["labelled"] for x in figures):
        return [TextTable(title, header, rows)]

    header += ["share of its answers that are wrong", cost_heading(costs)]
    by_class: dict[str, list[list[str]]] = {}
    for row, segment in zip(rows, figures, strict=True):
        row += [format_share(segment["error"]), format_cost(segment["cost"], costs)]
        for x in segment["classes"]:
            cells = [f"{x['samples']:,}", format_share(x["reviewed"]), format_share(x["missed"])]
            name = f"{x['class']}, {segment['segment']}"
            by_class.setdefault(x["class"], []).append([name, *cells])
    if prices.are_grades:
        return [TextTable(title, header, rows)]
    class_header = [f"true class, {column}", *header[1:3], "share of its cases answered wrongly"]
    class_rows = [row for name in sorted(by_class) for row in by_class[name]]
    return [
        TextTable(title, header, rows),
        TextTable(f"By true class and {column!r}{source}:", class_header, class_rows),
    ]
