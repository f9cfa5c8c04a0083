"""The table of results in machine-readable form, with metrics as unrounded fractions."""

from collections.abc import Sequence
from typing import Any

from abstain.decisions.summary import METRICS
from abstain.reports import notes
from abstain.reports.options import Column, ReportOptions
from abstain.reports.rows import Block, Row
from abstain.reports.significance import PairedTests, against_best, table_tests

_LOSS = "abstention_loss"


def to_records(
    blocks: Sequence[Block], options: ReportOptions | None = None
) -> list[dict[str, Any]]:
    """Return one dict per row, with the standard metrics and any that the options add."""
    options = options or ReportOptions()
    is_customized = options.columns or options.spread == "std" or options.shifts or options.deferral
    columns = options.chosen() if is_customized else []
    metrics = options.compared_metrics()
    loss_tests = against_best(blocks, metrics if _LOSS in metrics else [_LOSS], options.corrected)
    method_tests = table_tests(blocks, options) if options.against else None
    setting_columns = dict.fromkeys(
        key for block in blocks for row in block.rows for key in row.varied
    )
    has_custom_costs = not all(block.costs.is_plain for block in blocks)
    has_search = any(row.tuning for block in blocks for row in block.rows)
    has_names = any(row.name or row.effort for block in blocks for row in block.rows)
    return [
        {"dataset": row.data, "cost": row.cost, "method": row.method}
        | ({"costs": str(row.costs)} if has_custom_costs else {})
        | ({"name": row.label} if has_names else {})
        | setting_columns
        | row.varied
        | (_search_fields(row) if has_search else {})
        | _standard_fields(block, row, loss_tests)
        | {key: value for column in columns for key, value in _column_fields(row, column).items()}
        | (_against_fields(row, metrics, method_tests) if method_tests else {})
        for block in blocks
        for row in block.rows
    ]


def _search_fields(row: Row) -> dict[str, Any]:
    """Return the options of the row's search under their flags, all empty if it has had none."""
    tuning = row.tuning
    return {
        "search": tuning and tuning.budget,
        "sampler": tuning and tuning.sampler,
        "search_metric": tuning and tuning.metric,
        "search_seeds": tuning and tuning.first_seeds,
    }


def _column_fields(row: Row, column: Column) -> dict[str, Any]:
    estimate = row.metric(column.metric, column.split)
    key = f"{column.split}_{column.metric}"
    return {
        key: estimate and estimate.mean,
        f"{key}_ci95": estimate and estimate.half,
        f"{key}_std": estimate and estimate.std,
    }


def _against_fields(row: Row, metrics: Sequence[str], tests: PairedTests) -> dict[str, Any]:
    fields = {}
    for metric in metrics:
        gap = tests.gaps.get((row, metric))
        fields[f"test_{metric}_difference"] = gap and gap.mean
        fields[f"test_{metric}_p_against"] = gap and gap.p
    return fields


def _standard_fields(block: Block, row: Row, tests: PairedTests) -> dict[str, Any]:
    record: dict[str, Any] = {"seeds": len(row.finished)}
    record |= {status: row.count(status) for status in ("failed", "pending")}
    for metric in (*METRICS, "aurc", "augrc", "excess_risk"):
        estimate = row.metric(metric)
        record[f"test_{metric}"] = estimate and estimate.mean
        record[f"test_{metric}_ci95"] = estimate and estimate.half
    published = row.published if row.cites_paper else {}
    record |= {f"published_{metric}": published.get(metric) for metric in METRICS}
    losses = {
        "val": row.metric("abstention_loss", split="val"),
        "never_abstain": row.metric("abstention_loss", rule="never_abstain"),
        "best_threshold": row.metric("abstention_loss", rule="best_threshold"),
    }
    record |= {
        f"{name}_abstention_loss": estimate and estimate.mean for name, estimate in losses.items()
    }
    departures = notes.departures([row]) if row.cites_paper else notes.brief_departures([row])
    return record | {
        "p_against_lowest": tests.p(row, _LOSS),
        "bold": tests.is_winner(block, row, _LOSS),
        "budget": notes.budget(row),
        "departures": " ".join(departures + notes.remarks([row])),
    }
