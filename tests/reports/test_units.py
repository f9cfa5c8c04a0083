"""The units in a table's headings."""

import pytest

from abstain.decisions.costs import Costs
from abstain.reports.options import ReportOptions
from abstain.reports.rows import make_blocks, make_rows
from abstain.reports.tables.printed import printed_table
from tests.reports.made_up import entries_of

PLAIN = Costs(0.2)
EUROS = Costs(2, mistake=10, unit="EUR")


@pytest.mark.parametrize(
    ("costs", "heading", "means"),
    [
        ([PLAIN], "L0-1-c (%)", ["15.00"]),
        ([EUROS], "cost (EUR)", ["0.150"]),
        ([PLAIN, EUROS], "cost", ["15.00", "0.150"]),
    ],
)
def test_a_heading_has_the_unit_that_all_its_figures_share(costs, heading, means):
    entries = []
    for number, prices in enumerate(costs):
        for method, losses in (("a", [0.1, 0.2]), ("b", [0.3, 0.4])):
            for entry in entries_of(f"data{number}", method, losses):
                entry.costs = prices
                entries.append(entry)
    blocks = make_blocks(make_rows(entries))
    table = printed_table(blocks, ReportOptions(columns=["abstention_loss"]))
    assert table.header == ["method", heading]
    best_lines = [lines[0] for _, lines in table.sections]
    assert [line.cells[1].split()[0] for line in best_lines] == means
    assert all(line.bold == [heading] for line in best_lines)
