"""The paper's tables and figures under its own numbers, beside the usual report."""

from pathlib import Path

from abstain.reports.entries import Entry
from abstain.reports.folder import replace_made
from abstain.reports.report import make_report
from abstain.reports.rows import make_blocks, make_rows
from abstain.reports.tables.latex import to_latex
from abstain.reports.tables.plain import for_terminal, to_markdown
from abstain.reports.tables.printed import printed_table
from abstain.reports.tables.records import to_records
from abstain.reports.tables.table import make_table
from abstain.runtime.text import to_csv
from reproduce.claims import compare
from reproduce.images import METHODS, image_rows, variant
from reproduce.pages import read_records
from reproduce.standings import trial_metrics
from reproduce.table1 import AS_PUBLISHED, cifar_files, table1

TABLES = ("cifar10", "vehicle", "satimage", "yeast")


def write_paper(entries: list[Entry], output: Path) -> str:
    """Returns the tables for a terminal."""
    entries.sort(key=lambda each: (TABLES.index(each.data), METHODS.index(each.settings["method"])))
    images = image_rows([each for each in entries if each.data == "cifar10"])
    on_tables = [each for each in entries if each.data != "cifar10"]
    tables = make_blocks(make_rows(on_tables, cite_paper=True))
    published = [block for block in tables if any(row.published for row in block.rows)]

    rows = [*images, *(row for block in tables for row in block.rows)]
    _, files = make_report("The paper's experiments", entries, rows, AS_PUBLISHED)
    files["table.tex"] = to_latex(printed_table(published, AS_PUBLISHED))
    files["table.csv"] = to_csv(to_records(tables, AS_PUBLISHED))
    files["comparisons.csv"] = to_csv(compare(tables))
    variants = {
        each.run.folder.name: variant(each.settings) for each in entries if each.data == "cifar10"
    }
    trials = trial_metrics(entries).drop(columns=["tuned", "chosen"])
    trials = trials.assign(variant=trials["trial"].map(variants))
    files["trials.csv"] = trials.to_csv(index=False, lineterminator="\n")
    for block in published:
        name = f"table{TABLES.index(block.data) + 1}"
        files[f"{name}.md"] = to_markdown(make_table([block], AS_PUBLISHED))
        files[f"{name}.tex"] = to_latex(printed_table([block], AS_PUBLISHED), name)
    text = [for_terminal(make_table(published, AS_PUBLISHED))]
    if any(row.finished for row in images):
        files |= cifar_files(images)
        table = table1(read_records(str(files["table1.csv"])))
        files |= {"table1.md": to_markdown(table), "table1.tex": to_latex(table, "table1")}
        text.insert(0, for_terminal(table))
    replace_made(output, files)
    return "\n\n".join(text)
