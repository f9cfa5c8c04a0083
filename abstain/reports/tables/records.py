"""The table of results in machine-readable form, with metrics as unrounded fractions."""

from collections.abc import Sequence
from typing import Any

from abstain.decisions.summary import METRICS
from abstain.reports import notes
from abstain.reports.options import Column
from abstain.reports.rows import Block, Row


def to_records(blocks: Sequence[Block], columns: Sequence[Column] = ()) -> list[dict[str, Any]]:
    """Return one dict per row, with the standard metrics and those of any extra `columns`."""
    setting_columns = dict.fromkeys(
        key for block in blocks for row in block.rows for key in row.varied
    )
    has_custom_costs = not all(block.costs.is_plain for block in blocks)
    has_names = any(row.name for block in blocks for row in block.rows)
    return [
        {"dataset": row.data, "cost": row.cost, "method": row.method}
        | ({"costs": str(row.costs)} if has_custom_costs else {})
        | ({"name": row.label} if has_names else {})
        | setting_columns
        | row.varied
        | _standard_fields(block, row)
        | {key: value for column in columns for key, value in _column_fields(row, column).items()}
        for block in blocks
        for row in block.rows
    ]


def _column_fields(row: Row, column: Column) -> dict[str, Any]:
    estimate = row.metric(column.metric, column.split)
    key = f"{column.split}_{column.metric}"
    return {
        key: estimate and estimate.mean,
        f"{key}_ci95": estimate and estimate.half,
        f"{key}_std": estimate and estimate.std,
    }


def _standard_fields(block: Block, row: Row) -> dict[str, Any]:
    record: dict[str, Any] = {"seeds": len(row.finished)}
    record |= {status: row.count(status) for status in ("failed", "pending")}
    for metric in (*METRICS, "aurc", "augrc", "excess_risk"):
        estimate = row.metric(metric)
        record[f"test_{metric}"] = estimate and estimate.mean
        record[f"test_{metric}_ci95"] = estimate and estimate.half
    record |= {f"published_{metric}": row.published.get(metric) for metric in METRICS}
    losses = {
        "val": row.metric("abstention_loss", split="val"),
        "never_abstain": row.metric("abstention_loss", rule="never_abstain"),
        "best_threshold": row.metric("abstention_loss", rule="best_threshold"),
    }
    record |= {
        f"{name}_abstention_loss": estimate and estimate.mean for name, estimate in losses.items()
    }
    gap = block.gaps().get(row)
    return record | {
        "p_against_lowest": gap and gap.p,
        "bold": block.is_winner(row),
        "budget": notes.budget(row),
        "departures": " ".join(notes.departures([row]) + notes.remarks([row])),
    }
