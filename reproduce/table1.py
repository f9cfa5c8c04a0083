"""The paper's Table 1 and Figures 2 to 4, on CIFAR-10."""

from collections.abc import Sequence

from abstain.decisions.costs import LOSS
from abstain.decisions.summary import METRICS
from abstain.reports import notes
from abstain.reports.figures.dynamics import dynamics
from abstain.reports.figures.effects import cost_effect
from abstain.reports.folder import Files, figure_files
from abstain.reports.options import ReportOptions
from abstain.reports.rows import cost_series, make_blocks
from abstain.reports.tables.plain import to_markdown
from abstain.reports.tables.records import to_records
from abstain.reports.tables.table import Line, ResultTable
from abstain.runtime.messages import pluralize
from abstain.runtime.text import to_csv
from reproduce.claims import compare
from reproduce.images import METHODS, VARIANTS, ImageRow
from reproduce.pages import Record, in_percent

# Each of the paper's tables stands beside its published figures, and is tested by itself.
AS_PUBLISHED = ReportOptions(published=True, corrected=False, summarised=False)
_COST, _NEARLY_ALL = 0.1, 0.95
_DYNAMICS = {"figure2": ("cs", "mcs"), "figure3": ("ce", "ramaswamy", "two_stage", "acs")}
_WHY_IT_REFUSES = {
    "mcs, as published": "Once the rejector is below -1, the predictor gets no gradient.",
    "acs, as published": "Once the rejector is 1 below the margin, the predictor gets no gradient.",
    "ramaswamy": "Its loss is 9 times as steep for a wrong class, which keeps all scores level.",
}


def cifar_files(rows: Sequence[ImageRow]) -> Files:
    """The figures, and the two CSV files behind all tables. Some row must have finished."""
    rows = [row for row in rows if row.finished]
    blocks = make_blocks(rows)
    chow = next((row for row in rows if row.method == "chow"), None)
    records = to_records(blocks, AS_PUBLISHED)
    for record, row in zip(records, (row for block in blocks for row in block.rows), strict=True):
        gap = row.less(chow) if chow and row is not chow and row.cost == chow.cost else None
        record |= {"less_chow": gap and gap.mean, "less_chow_ci95": gap and gap.half}
        record["hardware"] = notes.hardware([row])

    comparisons = []
    for name in VARIANTS:
        own = [row for row in rows if row.variant in ("", name)]
        if {row.method for row in own if row.cost == _COST} == set(METHODS):
            comparisons += compare(make_blocks(own), column=name)

    figures = {
        name: dynamics(shown)
        for name, methods in _DYNAMICS.items()
        if (shown := [row for row in rows if row.cost == _COST and row.method in methods])
    }
    if lines := cost_series(rows):
        figures["figure4"] = cost_effect(lines)
    tables = {"table1.csv": to_csv(records), "table1-comparisons.csv": to_csv(comparisons)}
    return {**tables, **figure_files(figures)}


def table1(records: Sequence[Record]) -> ResultTable:
    """From the rows of table1.csv."""
    rows = [row for row in records if float(row["cost"]) == _COST]
    header = ["method", *(cell for name in METRICS.values() for cell in (name, "paper"))]
    lines = [Line(_cells(row), []) for row in rows]
    seeds = " to ".join(dict.fromkeys(sorted(row["seeds"] for row in rows)))
    title = f"cifar10, c = {_COST}, {pluralize(1, 'seed') if seeds == '1' else f'{seeds} seeds'}"
    legend = [
        "All figures are in %, on test data. The error is the share of answers that are wrong. "
        "The ± is half the 95% interval over the 10,000 test images, so it does not show how "
        "much another seed would differ.",
        f"The last column is the method's {LOSS} minus that of chow, paired over the images. A † "
        f"marks an {LOSS} that such a paired test puts below every other.",
        "The columns headed paper have the published figures, each from a single run.",
        "MCS and ACS have a row as published, and one for each remedy against refusing everything. "
        "With a floor, MCS gets --method.floor 1 and --method.soft_margin 0.8. The smooth forms "
        "replace hinges by logistic functions: psi in MCS, and both phi and psi in ACS. The mended "
        "forms add a cross-entropy term, which no theorem covers. With any remedy, the rejector "
        "reads the class scores instead of the network's features.",
        *(_reason(row) for row in rows if float(row["test_rejection_ratio"]) >= _NEARLY_ALL),
        "We test on the official test set, while the paper tests on a random fifth of the images. "
        f"Our hardware: {rows[0]['hardware']}.",
    ]
    return ResultTable([*header, "minus chow"], [(f"{title}; {rows[0]['budget']}", lines)], legend)


def table1_markdown(records: Sequence[Record]) -> str:
    return to_markdown(table1(records)).rstrip()


def _label(row: Record) -> str:
    return ", ".join(filter(None, (row["method"], row["variant"])))


def _cells(row: Record) -> list[str]:
    def interval(key: str) -> str:
        half = in_percent(row[f"{key}_ci95"])
        return in_percent(row[key]) + (f" ± {half}" if half not in ("", "0.00") else "")

    pairs = (
        (interval(f"test_{key}") or "-", in_percent(row[f"published_{key}"])) for key in METRICS
    )
    loss, *others = (cell for pair in pairs for cell in pair)
    mark = "†" if row["bold"] == "true" else ""
    return [_label(row), loss + mark, *others, interval("less_chow")]


def _reason(row: Record) -> str:
    amount = "every image" if float(row["test_rejection_ratio"]) == 1 else "nearly every image"
    error = float(row["never_abstain_abstention_loss"])
    name = f"{row['method']} ({row['variant']})" if row["variant"] else row["method"]
    fact = f"{name} refuses {amount}. If it had to answer, its error would be {error:.0%}."
    return f"{fact} {_WHY_IT_REFUSES.get(_label(row), '')}".rstrip()
