"""Copy what `make reproduce` made into docs/results/, and write the docs' tables from it."""

import shutil
import sys
from pathlib import Path

import pandas as pd

from abstain.config.identity import grouped
from abstain.decisions.costs import LOSS
from abstain.decisions.summary import METRICS
from abstain.reports.tables.plain import markdown_rows
from reproduce import leaderboard
from reproduce.claims import claims_table
from reproduce.pages import KEPT, RESULTS, ROOT, Record, in_percent, kept_records, with_tables
from reproduce.table1 import table1_markdown

PAGES = (ROOT / "README.md", RESULTS)
_FILES = (
    *(f"{name}.csv" for name in ("table", "comparisons", "trials", "table1", "table1-comparisons")),
    *(f"figure{number}.png" for number in (2, 3, 4)),
    *(f"satimage-{name}.png" for name in ("cost", "risk-coverage")),
)


def filled(page: Path) -> str:
    rows, comparisons = kept_records("table.csv"), kept_records("comparisons.csv")
    blocks = [
        block
        for block in grouped(rows, lambda row: (row["dataset"], row["cost"]))
        if any(row["published_abstention_loss"] for row in block)
    ]
    made = {
        "headline": _headline(kept_records("table1.csv"), blocks),
        "table1": table1_markdown(kept_records("table1.csv")),
        "table1_claims": claims_table(kept_records("table1-comparisons.csv")),
        "tables": "\n\n".join(map(_table, blocks)),
        "claims": claims_table(comparisons),
        "cost": _cost([row for row in rows if row["dataset"] == "satimage"]),
    }
    return with_tables(page, made)


def _ours(row: Record, metric: str = "abstention_loss", interval: bool = True) -> str:
    half = interval and in_percent(row[f"test_{metric}_ci95"])
    cell = (in_percent(row[f"test_{metric}"]) or "-") + (f" ± {half}" if half else "")
    return f"{cell}†" if row["bold"] == "true" and metric == "abstention_loss" else cell


def _title(row: Record) -> str:
    seeds = "one seed" if row["seeds"] == "1" else f"{row['seeds']} seeds"
    return f"{row['dataset']}, c = {row['cost']}, {seeds}"


def _table(block: list[Record]) -> str:
    header = ["method", *(cell for name in METRICS.values() for cell in (name, "published"))]
    lines = [
        [
            f"`{row['method']}`",
            *(
                cell
                for key in METRICS
                for cell in (_ours(row, key), in_percent(row[f"published_{key}"]))
            ),
            in_percent(row["best_threshold_abstention_loss"]),
        ]
        for row in block
    ]
    table = markdown_rows([*header, f"{LOSS} of a threshold"], lines)
    return f"**{_title(block[0])}**; {block[0]['budget']}\n\n{table}"


def _headline(images: list[Record], blocks: list[list[Record]]) -> str:
    def cell(row: Record) -> str:
        theirs = in_percent(row["published_abstention_loss"])
        return _ours(row, interval=False) + (f" ({theirs})" if theirs else "")

    smooth = [row for row in images if row["variant"] in ("", "smooth") and row["cost"] == "0.1"]
    columns = [smooth, *blocks]
    lines = [[f"`{rows[0]['method']}`", *map(cell, rows)] for rows in zip(*columns, strict=True)]
    return markdown_rows(["method", *(_title(rows[0]) for rows in columns)], lines)


def _cost(rows: list[Record]) -> str:
    series = [group for group in grouped(rows, lambda row: row["method"]) if len(group) > 1]
    lines = [
        [f"`{group[0]['method']}`", *(_ours(row, "rejection_ratio") for row in group)]
        for group in series
    ]
    return markdown_rows(["rejection at c =", *(row["cost"] for row in series[0])], lines)


def main(made: Path) -> None:
    if missing := [name for name in _FILES if not (made / name).is_file()]:
        sys.exit(f"{made} lacks {missing[0]}. Run `make reproduce` to its end first.")
    KEPT.mkdir(exist_ok=True)
    for name in _FILES:
        shutil.copyfile(made / name, KEPT / name)
    for page in PAGES:
        page.write_text(filled(page), encoding="utf-8")
    leaderboard.publish(pd.read_csv(KEPT / leaderboard.TRIALS), made.parent / "board", docs=True)
    print("The tables are written. Check the words around them in README.md and docs/results.md.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
