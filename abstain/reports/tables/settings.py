"""The settings that a search has chosen: a table for an appendix, and a record for each seed."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from statistics import median
from typing import Any

from abstain.reports import notes
from abstain.reports.rows import Block, Row
from abstain.reports.tables.table import Line, ResultTable
from abstain.runs.ranges import Choices, Dimension
from abstain.runs.search import Choice
from abstain.runtime.text import format_value

_HEADER = ["method", "setting", "searched", "default", "chosen"]
_CELL_WIDTH = 30  # in letters; a longer text goes on in the next line
_CAPTION = (
    "The settings that the search has chosen. For a range, the table gives the median over the "
    "seeds, with the lowest and the highest in brackets. For a list, it counts the seeds that have "
    "each value."
)


def settings_table(blocks: Sequence[Block]) -> ResultTable | None:
    """Return a line for each tuned row and searched key, or None if no search has chosen yet."""
    sections = []
    for block in blocks:
        lines = [line for row in block.rows for line in _lines(row)]
        if lines:
            sections.append((f"{block.data}, {block.costs}", lines))
    if not sections:
        return None
    rows = [row for block in blocks for row in block.finished]
    return ResultTable(_HEADER, sections, [" ".join([_CAPTION, *notes.on_search(rows)])])


def settings_records(blocks: Sequence[Block]) -> list[dict[str, Any]]:
    """Return a record for each tuned row and seed, with its chosen values and its run folder."""
    rows = [row for block in blocks for row in block.rows]
    keys = dict.fromkeys(key for row in rows for key in row.space)
    records = []
    for row in rows:
        for choice in _choices(row):
            assert row.tuning
            record = {"dataset": row.data, "cost": row.cost, "method": row.method}
            record |= {"name": row.label, "seed": choice.seed} | keys | (choice.values or {})
            record |= {
                "is_default": choice.winner == choice.default,
                "search_metric": row.tuning.metric,
                "val_score": choice.score,
                "budget": row.tuning.budget,
                "scored": choice.tried,
                "run": str(choice.winner_run),
            }
            records.append(record)
    return records


def _choices(row: Row) -> list[Choice]:
    """Return the choice of each finished seed. An ensemble's are in the row of its members."""
    if "ensemble" in row.settings:
        return []
    return [entry.choice for entry in row.finished if entry.choice]


def _lines(row: Row) -> list[Line]:
    choices = _choices(row)
    if not choices:
        return []
    settings = []
    for key, dimension in row.space.items():
        values = [choice.values[key] for choice in choices if choice.values]
        default = _shown(choices[0].default_values[key])
        settings.append([key, _range(dimension), default, _chosen(dimension, values)])
    lines: list[Line] = []
    for cells in settings or [["none", "", "", ""]]:
        wrapped = [textwrap.wrap(cell, _CELL_WIDTH, break_on_hyphens=False) for cell in cells]
        for parts in zip_longest(*wrapped, fillvalue=""):
            lines.append(Line(["" if lines else row.label, *parts], ()))
    return lines


def _range(dimension: Dimension) -> str:
    if isinstance(dimension, Choices):
        return ", ".join(map(_shown, dimension.values))
    scale = ", log" if dimension.log else ""
    return f"{dimension.low:g} to {dimension.high:g}{scale}"


def _chosen(dimension: Dimension, values: Sequence[Any]) -> str:
    """Summarise the seeds' values. In a range, None stands for a default that a class works out."""
    counts = Counter(map(_shown, values))
    if len(counts) == 1:
        return _shown(values[0])
    if isinstance(dimension, Choices):
        return ", ".join(f"{value} ({count})" for value, count in counts.most_common())
    numbers = [value for value in values if isinstance(value, int | float)]
    others = Counter(_shown(value) for value in values if value not in numbers)
    spread = f"{median(numbers):g} [{min(numbers):g}, {max(numbers):g}]"
    return ", ".join([spread, *(f"{value} ({count})" for value, count in others.items())])


def _shown(value: Any) -> str:
    if value is None:
        return "unset"
    return f"{value:g}" if isinstance(value, float) else format_value(value)
