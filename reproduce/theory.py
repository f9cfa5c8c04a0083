"""Make the paper's main theorem visible, and the excess over the Bayes risk as the data grows."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from abstain import AdditiveCS, MultiplicativeCS, check_calibration
from abstain.evaluation.growth_figure import growth
from abstain.reports.entries import read_entries
from abstain.reports.figures.effects import sample_effect
from abstain.reports.figures.layout import RenderedFigure
from abstain.reports.rows import SIZE, Row, make_rows, size_series
from abstain.reports.tables.plain import markdown_rows
from abstain.reports.tables.table import metric_cell
from abstain.runtime.messages import info
from abstain.runtime.process import exit_status, prepare_process
from reproduce.pages import deliver
from reproduce.training import finish_sweep

_COST = 0.2
_SMALL = (f"{SIZE}=100,400", "seed=0,1", "--trainer.max_epochs=2")


def theorem() -> RenderedFigure:
    methods = {
        "hinge ACS": AdditiveCS(_COST),
        "exponential MCS": MultiplicativeCS(_COST, "exponential", "exponential"),
    }
    verdicts = {label: check_calibration(method) for label, method in methods.items()}
    bound = {"the bound for hinge ACS, slope 1/(1 − 2c)": 1 / (1 - 2 * _COST)}
    return growth(f"Theorem 5.1: linear against square-root growth, c = {_COST}", verdicts, bound)


def _table(lines: Sequence[Sequence[Row]]) -> str:
    header = ["training rows", *(f"{row.settings[SIZE]:,}" for row in lines[0])]
    cells = [
        [f"`{rows[0].method}`", *(metric_cell(row, "excess_risk") for row in rows)]
        for rows in lines
    ]
    return markdown_rows(header, cells)


def main(arguments: Namespace) -> None:
    prepare_process()
    sweep = arguments.folder / "sample_size"
    finish_sweep("sample_size", sweep, *_SMALL * arguments.small)
    lines = size_series(make_rows(read_entries(sweep), cite_paper=True))
    info("Minimising the conditional risks of Theorem 5.1.")
    figures = {"theorem": theorem(), "sample-size": sample_effect(lines)}
    deliver(arguments.folder / "theory", {"sample_size": _table(lines)}, figures, arguments.docs)


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m reproduce.theory", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the sweep and the figures go")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--docs", action="store_true", help="write them into the docs too")
    either.add_argument("--small", action="store_true", help="only check that it all works")
    sys.exit(exit_status(lambda: main(parser.parse_args())))
