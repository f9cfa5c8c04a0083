"""The table for a program: unrounded fractions, a record a row."""

from collections.abc import Sequence
from typing import Any

from abstain.decisions.summary import METRICS
from abstain.reports import notes
from abstain.reports.options import Column
from abstain.reports.rows import Block, Row


def to_records(blocks: Sequence[Block], columns: Sequence[Column] = ()) -> list[dict[str, Any]]:
    shown = dict.fromkeys(key for block in blocks for row in block.rows for key in row.shown)
    priced = not all(block.costs.is_plain for block in blocks)
    named = any(row.name for block in blocks for row in block.rows)
    return [
        {"dataset": row.data, "cost": row.cost, "method": row.method}
        | ({"costs": str(row.costs)} if priced else {})
        | ({"name": row.label} if named else {})
        | shown
        | row.shown
        | _metrics(block, row)
        | {key: value for column in columns for key, value in _chosen(row, column).items()}
        for block in blocks
        for row in block.rows
    ]


def _chosen(row: Row, column: Column) -> dict[str, Any]:
    found, key = row.metric(column.metric, column.split), f"{column.split}_{column.metric}"
    return {
        key: found and found.mean,
        f"{key}_ci95": found and found.half,
        f"{key}_std": found and found.std,
    }


def _metrics(block: Block, row: Row) -> dict[str, Any]:
    record: dict[str, Any] = {"seeds": len(row.finished)}
    record |= {status: row.count(status) for status in ("failed", "pending")}
    for metric in (*METRICS, "aurc", "augrc", "excess_risk"):
        figure = row.metric(metric)
        record[f"test_{metric}"] = figure and figure.mean
        record[f"test_{metric}_ci95"] = figure and figure.half
    record |= {f"published_{metric}": row.published.get(metric) for metric in METRICS}
    losses = {
        "val": row.metric("abstention_loss", split="val"),
        "never_abstain": row.metric("abstention_loss", rule="never_abstain"),
        "best_threshold": row.metric("abstention_loss", rule="best_threshold"),
    }
    record |= {f"{name}_abstention_loss": figure and figure.mean for name, figure in losses.items()}
    gap = block.gaps().get(row)
    return record | {
        "p_against_lowest": gap and gap.p,
        "bold": block.is_winner(row),
        "budget": notes.budget(row),
        "departures": " ".join(notes.departures([row]) + notes.remarks([row])),
    }
