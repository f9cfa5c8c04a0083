"""The figures of post-hoc scores and further test sets, and their tables for a terminal."""

import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from abstain.decisions.costs import Costs
from abstain.deploy.text_tables import TextTable
from abstain.reports.entries import options_for, read_entries
from abstain.reports.options import ReportOptions
from abstain.reports.rows import make_blocks, make_rows
from abstain.reports.tables.plain import for_terminal
from abstain.reports.tables.table import make_table
from abstain.runs.run import Run
from abstain.runtime.messages import printable

_ON_SCORES = (
    "Shares are in %, and lower is better. Each score's threshold is the cheapest on validation "
    "data. To make a score the rule, choose it by its val AURC, and add --run_dir."
)


@dataclass(frozen=True)
class FurtherTests:
    """The figures for the run or sweep in `folder`.

    Args:
        records: one for each test set, and for each `score` or `trial` if there are several.
        notes: what the test sets are, and which scores were left out.
    """

    folder: Path
    records: list[dict[str, Any]]
    notes: list[str]


def further_tests_text(tests: FurtherTests) -> str:
    if "trial" in tests.records[0]:
        entries = read_entries(tests.folder)
        options = options_for(entries, ReportOptions())
        return for_terminal(make_table(make_blocks(make_rows(entries)), options))
    costs = Costs.of(Run(tests.folder).result())
    if "score" in tests.records[0]:
        tables = _score_tables(tests.records, costs)
        notes = [_ON_SCORES, *tests.notes]
    else:
        tables = [_shift_table(tests.records, costs)]
        notes = tests.notes
    lines = [line for note in notes for line in textwrap.wrap(printable(note), 100)]
    return "\n\n".join([*(table.text() for table in tables), "\n".join(lines)])


def _score_tables(records: list[dict[str, Any]], costs: Costs) -> list[TextTable]:
    """Return a table for each test set, with the lowest AURC first."""
    val_aurc = {x["score"]: x["aurc"] for x in records if x["test_set"] == "val"}
    test_sets = list(dict.fromkeys(x["test_set"] for x in records if x["test_set"] != "val"))
    header = ["", "AURC", "AUGRC", costs.heading, "rejection", "val AURC"]
    tables = []
    for name in test_sets or ["val"]:
        ranked = sorted((x for x in records if x["test_set"] == name), key=lambda x: x["aurc"])
        rows = [
            [
                record["score"],
                _percent(record["aurc"]),
                _percent(record["augrc"]),
                costs.number(record["abstention_loss"]),
                _percent(record["rejection_ratio"]),
                _percent(val_aurc[record["score"]]),
            ]
            for record in ranked
        ]
        tables.append(TextTable(f"{name}, {ranked[0]['samples']:,} samples:", header, rows))
    return tables


def _shift_table(records: list[dict[str, Any]], costs: Costs) -> TextTable:
    shares = "misclassification_error", "rejection_ratio", "aurc", "augrc"
    rows = [
        [
            record["test_set"],
            f"{record['samples']:,}",
            costs.number(record["abstention_loss"]),
            *(_percent(record[key]) for key in shares),
        ]
        for record in records
    ]
    header = ["", "samples", costs.heading, "error", "rejection", "AURC", "AUGRC"]
    return TextTable("The run's own rule on each test set, with shares in %:", header, rows)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{100 * share:.2f}"
