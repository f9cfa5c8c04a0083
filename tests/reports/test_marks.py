"""Each mark means the same in every table of a report, and in every format."""

import re

from abstain.reports.options import ReportOptions
from abstain.reports.significance import table_tests
from abstain.reports.summary import make_summary
from abstain.reports.tables.latex import to_latex
from abstain.reports.tables.plain import for_terminal, to_markdown
from abstain.reports.tables.printed import printed_table
from abstain.reports.tables.summary import summary_table
from abstain.reports.tables.table import make_table
from tests.reports.made_up import blocks_of

OPTIONS = ReportOptions(columns=["abstention_loss"])
LOSSES = {
    ("clear", "a"): [0.10, 0.11, 0.12],
    ("clear", "b"): [0.40, 0.411, 0.419],
    ("close", "a"): [0.20, 0.30, 0.25],
    ("close", "b"): [0.29, 0.19, 0.24],
}


def test_bold_is_the_best_mean_and_a_dagger_a_significant_win():
    blocks = blocks_of(LOSSES)
    summary = summary_table(make_summary(blocks, OPTIONS), table_tests(blocks, OPTIONS), OPTIONS)
    formats = ((for_terminal, r"\*"), (to_markdown, r"\*\*"), (to_latex, r"textbf\{"))
    for table in (make_table(blocks, OPTIONS), printed_table(blocks, OPTIONS), summary):
        for write, bold in formats:
            text = write(table).replace(r"$\pm$", "±").replace(r"$^\dagger$", "†")
            assert sorted(re.findall(rf"{bold}([\d.]+) ±", text)) == ["11.00", "24.00"]
            assert re.findall(r"([\d.]+) ± [\d.]+†", text) == ["11.00"]
        legend = " ".join(for_terminal(table).split())
        assert legend.count("A * marks") == legend.count("A * marks the lowest mean.") == 1
        assert "A † marks a mean that is below every other" in legend
