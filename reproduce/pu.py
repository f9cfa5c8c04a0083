"""Train or resume the experiments on positive and unlabelled MNIST, and report them."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, stdev

import numpy as np

from abstain.data.public.mnist import MNIST
from abstain.reports.entries import read_entries
from abstain.reports.figures.layout import (
    FigureLayout,
    RenderedFigure,
    figure_style,
    line_style,
    make_caption,
)
from abstain.reports.rows import Row, make_rows
from abstain.reports.tables.plain import markdown_rows
from abstain.runtime.errors import InputError
from abstain.runtime.messages import info
from abstain.runtime.process import exit_status, prepare_process
from reproduce.pages import deliver
from reproduce.training import finish_sweep

_RISKS = {"pn": "PN", "upu": "uPU", "nnpu": "nnPU"}
_LOSSES = {"surrogate_loss": "sigmoid loss", "error_without_abstention": "0-1 loss"}
_METHODS = {
    "margin": "nnPU with a threshold, `margin`",
    "mcs": "nnPU with a learned rejector, `mcs`",
    "acs": "nnPU with a learned rejector, `acs`",
    "cs": "nnPU, never abstaining, `cs`",
}
_PRIOR, _FIGURE = 0.49, "nnpu-figure4"


def _history(row: Row, column: str) -> np.ndarray:
    """[seeds, epochs]"""
    return np.array([[epoch[column] for epoch in each.run.metrics()] for each in row.finished])


@figure_style()
def figure4(rows: Sequence[Row]) -> RenderedFigure:
    remark = "Means over the seeds, with one standard deviation. Training risks are batch means."
    names = [_RISKS[row.settings["risk"]] for row in rows]
    legend = [f"{name} {split}" for name in names for split in ("test", "training")]
    sheet = FigureLayout(
        "Even against odd digits, from 100 positives",
        make_caption(rows, remark),
        (1, 2),
        3.8,
        legend,
    )
    for panel, (column, loss) in zip(sheet.axes[0], _LOSSES.items(), strict=True):
        handles = []
        for number, row in enumerate(rows):
            for split, dashes in (("test", "-"), ("train", "--")):
                values, colour = _history(row, f"{split}_{column}"), line_style(number)["color"]
                epochs, mean, spread = 1 + np.arange(values.shape[1]), values.mean(0), values.std(0)
                handles += panel.plot(epochs, mean, dashes, color=colour)
                panel.fill_between(
                    epochs, mean - spread, mean + spread, color=colour, alpha=0.15, lw=0
                )
        panel.axhline(0, color="black", linewidth=0.8)
        panel.set(xlabel="epoch", ylabel=f"risk under the {loss}")
        panel.locator_params("x", integer=True)
    return sheet.picture(handles)


def _spread(values: Sequence[float]) -> str:
    return f"{100 * fmean(values):.1f} ± {100 * stdev(values):.1f}"


def _figures(row: Row) -> list[str]:
    keys = ("test", "abstention_loss"), ("test", "rejection_ratio"), ("val", "abstention_loss")
    return [_spread([each.result[split][name] for each in row.finished]) for split, name in keys]


def tables(curves: Sequence[Row], others: Sequence[Row]) -> dict[str, str]:
    columns = "train_surrogate_loss", "test_surrogate_loss", "test_error_without_abstention"
    ends = [
        [_RISKS[row.settings["risk"]], *(_spread(list(_history(row, c)[:, -1])) for c in columns)]
        for row in curves
    ]
    figures = ["Test L0-1-c", "Refused", "PU estimate, validation"]
    methods = {row.method: row for row in others if row.settings["pu.prior"] == _PRIOR}
    abstaining = [[label, *_figures(methods[name])] for name, label in _METHODS.items()]
    abstaining.append(["always abstaining", f"{100 * others[0].cost:.1f}", "100", ""])
    priors = {row.settings["pu.prior"]: row for row in others if row.method == "margin"}
    return {
        "pu_ends": markdown_rows(["", "Training risk", "Test risk", "Test error"], ends),
        "pu_abstention": markdown_rows(["", *figures], abstaining),
        "pu_prior": markdown_rows(
            ["Prior", *figures], [[f"{p:g}", *_figures(priors[p])] for p in sorted(priors)]
        ),
    }


def main(arguments: Namespace) -> None:
    prepare_process()
    sweep, output = arguments.folder / "pu", arguments.folder / "paper_pu"
    try:
        MNIST(seed=0).load()
    except InputError as error:
        info(f"Missing is the figure on positive and unlabelled data: {error}")
        return
    finish_sweep("pu", sweep)

    rows = make_rows(read_entries(sweep), cite_paper=True)
    curves = {row.settings["risk"]: row for row in rows if "trainer.test_curves" in row.settings}
    shown = [curves[risk] for risk in _RISKS]
    made = tables(shown, [row for row in rows if row not in shown])
    deliver(output, made, {_FIGURE: figure4(shown)}, arguments.docs)


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m reproduce.pu", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the sweep and its figure go")
    parser.add_argument("--docs", action="store_true", help="write them into the docs too")
    sys.exit(exit_status(lambda: main(parser.parse_args())))
