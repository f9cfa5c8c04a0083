"""Show at which width of the predictor it stops paying to train it together with its rejector."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import yaml
from matplotlib.lines import Line2D

from abstain.reports.entries import read_entries
from abstain.reports.figures.layout import (
    AXES,
    Caption,
    FigureLayout,
    RenderedFigure,
    figure_style,
    line_style,
)
from abstain.reports.tables.plain import markdown_rows
from abstain.runtime.process import exit_status, prepare_process
from benchmarks.tables import TASKS, read_table
from reproduce.pages import deliver
from reproduce.training import finish_sweep

_CONFIG = Path(__file__).with_suffix(".yaml")
_METHODS = ("chow", "two_stage", "mcs", "acs")
_PANELS_IN_A_ROW = 3


@dataclass(frozen=True)
class Budget:
    """The size of the experiment.

    Args:
        widths: the predictor's hidden units. 0 is a linear predictor, and 100 the paper's MLP.
        settings: how many the search tries for each method and width.
        epochs: of 32 batches, over all the stages of a method.
    """

    tables: Sequence[str]
    widths: Sequence[int]
    seeds: int
    settings: int
    epochs: int


_TABLES = ("vehicle", "yeast", "satimage", "mlc_churn", "spam7", "hpc_data")
FULL = Budget(_TABLES, widths=(0, 4, 16, 100), seeds=5, settings=5, epochs=40)
SMALL = Budget(_TABLES[:1], widths=(0, 4), seeds=2, settings=2, epochs=2)


def _grid(table: Path, width: int, method: str, budget: Budget) -> dict[str, object]:
    stages = 2 if method == "two_stage" else 1
    grid = {
        "config": str(_CONFIG),
        "data.path": str(table),
        "cost": TASKS[table.stem].cost,
        "method": method,
        "model.backbone": "mlp" if width else "linear",
        "trainer.max_epochs": budget.epochs // stages,
        "seed": list(range(budget.seeds)),
    }
    return grid | {"model.backbone.hidden": [[width]]} if width else grid


def search(folder: Path, width: int, budget: Budget) -> pd.DataFrame:
    """Run or resume the search at one width, and return the test L0-1-c of each seed's winner."""
    tables = [folder / f"{name}.csv" for name in budget.tables]
    grids = [_grid(table, width, method, budget) for table in tables for method in _METHODS]
    sweep_file = folder / f"width-{width}.yaml"
    sweep_file.write_text(yaml.safe_dump({"grid": grids}), encoding="utf-8")
    sweep = sweep_file.with_suffix("")
    finish_sweep(str(sweep_file), sweep, f"--search={budget.settings}")
    return pd.DataFrame(
        {
            "data": entry.data,
            "width": width,
            "method": entry.settings["method"],
            "seed": entry.result["seed"],
            "loss": entry.value("abstention_loss"),
        }
        for entry in read_entries(sweep)
    )


def _width_name(width: int) -> str:
    return str(width) if width else "linear"


def table_of(trials: pd.DataFrame, budget: Budget) -> str:
    means = 100 * trials.groupby(["data", "method", "width"])["loss"].mean()
    rows = [
        [name, f"`{method}`", *(f"{means[name, method, width]:.2f}" for width in budget.widths)]
        for name in budget.tables
        for method in _METHODS
    ]
    return markdown_rows(["L0-1-c (%)", "Method", *map(_width_name, budget.widths)], rows)


@figure_style()
def figure_of(trials: pd.DataFrame, budget: Budget) -> RenderedFigure:
    caption = Caption(
        f"{budget.seeds} splits; {budget.settings} settings for each method, width and split, "
        "chosen on validation rows",
        [
            "Means on test rows, with one standard error over the splits. two_stage trains its "
            "rejector afterwards, on the other half of the training rows; mcs and acs train theirs "
            "with the predictor. Each rejector has 64 hidden units, on the inputs and the top gap."
        ],
    )
    columns = min(_PANELS_IN_A_ROW, len(budget.tables))
    shape = len(budget.tables) // columns, columns
    layout = FigureLayout("Where joint training stops paying", caption, shape, 2.6, _METHODS)
    places = range(len(budget.widths))
    for panel, name in zip(layout.axes.flat, budget.tables, strict=True):
        for number, method in enumerate(_METHODS):
            of_line = trials[(trials["data"] == name) & (trials["method"] == method)]
            losses = of_line.groupby("width")["loss"]
            panel.errorbar(places, 100 * losses.mean(), 100 * losses.sem(), **line_style(number))
        panel.set_xticks(places, list(map(_width_name, budget.widths)))
        panel.set_title(f"{name}, c = {TASKS[name].cost}")
    for panel in layout.axes[-1]:
        panel.set_xlabel("the predictor's hidden units")
    for panel in layout.axes[:, 0]:
        panel.set_ylabel(AXES["abstention_loss"])
    return layout.picture([Line2D([], [], **line_style(n)) for n in range(len(_METHODS))])


def main(arguments: Namespace) -> None:
    prepare_process()
    budget = SMALL if arguments.small else FULL
    folder = arguments.folder.resolve() / "capacity_sweeps"
    folder.mkdir(parents=True, exist_ok=True)
    for name in budget.tables:
        read_table(name).to_csv(folder / f"{name}.csv", index=False)
    trials = pd.concat(search(folder, width, budget) for width in budget.widths)
    files: dict[str, RenderedFigure | str] = {
        "capacity": figure_of(trials, budget),
        "capacity-trials.csv": trials.round(6).to_csv(index=False, lineterminator="\n"),
    }
    tables = {"capacity": table_of(trials, budget)}
    deliver(arguments.folder / "capacity", tables, files, arguments.docs)


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m reproduce.capacity", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the sweeps and the figure go")
    either = parser.add_mutually_exclusive_group()
    either.add_argument("--docs", action="store_true", help="write them into the docs too")
    either.add_argument("--small", action="store_true", help="only check that it all works")
    sys.exit(exit_status(lambda: main(parser.parse_args())))
