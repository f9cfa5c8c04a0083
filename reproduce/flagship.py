"""Write the docs' table and figure for the full run of `cifar_mcs`, also while it is unfinished."""

import shutil
import sys
from argparse import ArgumentParser
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from abstain.decisions.summary import METRICS
from abstain.reports.figures.layout import BLUE, GREEN, GREY, VERMILION
from abstain.reports.published import published_row
from abstain.reports.tables.plain import markdown_rows
from abstain.runs import layout
from abstain.runs.run import Run
from abstain.runtime.process import exit_status
from reproduce.pages import KEPT, RESULTS, with_tables

# For each panel, its title and its curves: a column of metrics.csv, a label, a colour and dashes.
_PANELS = {
    "Surrogate loss": [
        ("train_surrogate_loss", "training", GREY, "--"),
        ("val_surrogate_loss", "validation", "black", "-"),
    ],
    "Validation (%)": [
        ("val_abstention_loss", "L0-1-c", BLUE, "-"),
        ("val_misclassification_error", "error among answers", VERMILION, "-."),
    ],
    "Rejection (%)": [
        ("train_rejection_ratio", "training", GREY, "--"),
        ("val_rejection_ratio", "validation", GREEN, "-"),
    ],
    "Error with no abstention (%)": [
        ("train_error_without_abstention", "training", GREY, "--"),
        ("val_error_without_abstention", "validation", "black", "-"),
    ],
}


def table(run: Run, history: pd.DataFrame) -> str:
    """Return the run's figures beside the published ones. An unfinished run is not tested."""
    total = run.config()["trainer"]["max_epochs"]
    if run.finished:
        result = run.result()
        rows = {
            f"Ours, epoch {result['selected_epochs'][-1]} of {total}, test": result["test"],
            "The best threshold on the same scores, test": result["test"]["best_threshold"],
        }
    else:
        best = history[::-1].nsmallest(1, "val_abstention_loss").iloc[0]
        label = f"Ours, **stopped after {len(history)} of {total} epochs**"
        label += f": epoch {best['epoch']:.0f}, validation"
        rows = {label: {key: best[f"val_{key}"] for key in METRICS}}
    rows["Published, test"] = published_row("cifar10", 0.1, "mcs")
    lines = [
        [name, *("-" if pd.isna(figures[key]) else f"{100 * figures[key]:.2f}" for key in METRICS)]
        for name, figures in rows.items()
    ]
    return markdown_rows(["", "L0-1-c (%)", "Error among answers (%)", "Rejection (%)"], lines)


def curves(run: Run, history: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(13, 3.6), layout="constrained")
    total = run.config()["trainer"]["max_epochs"]
    figure.suptitle(f"cifar_mcs: ResNet-32, c = 0.1, one seed, {len(history)} of {total} epochs")
    for panel, (title, lines) in zip(figure.subplots(1, 4), _PANELS.items(), strict=True):
        scale = 100 if "%" in title else 1
        for column, label, colour, dashes in lines:
            panel.plot(history["epoch"], scale * history[column], dashes, color=colour, label=label)
        panel.set(title=title, xlabel="Epoch")
        panel.set_ylim(bottom=0)
        panel.xaxis.set_major_locator(MaxNLocator(nbins=5, integer=True))
        panel.legend(frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.2), ncols=2)
    return figure


def main(folder: Path) -> None:
    run = Run(folder)
    history = pd.DataFrame(run.metrics(), dtype=float)
    shutil.copyfile(folder / layout.METRICS, KEPT / "flagship-metrics.csv")
    curves(run, history).savefig(KEPT / "flagship.png", dpi=120)
    figures = table(run, history)
    RESULTS.write_text(with_tables(RESULTS, {"flagship": figures}), encoding="utf-8")
    print(figures)


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m reproduce.flagship", description=__doc__)
    parser.add_argument("folder", type=Path, help="the run's folder")
    sys.exit(exit_status(lambda: main(parser.parse_args().folder)))
