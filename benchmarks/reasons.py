"""The time of reasons beside that of plain decisions, and how often they name a planted cause."""

import time
import warnings
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

import abstain
from abstain.reports.tables.plain import markdown_rows
from abstain.runtime.process import exit_status
from benchmarks.planted import PLANTED_COLUMNS, first_named, planted_table
from reproduce.pages import ROOT, with_tables

_TRAINED_ON = 5_000
_PREDICTED = 100_000
_EXPLAINED = 1_000


def timed(work: Callable[[], pd.DataFrame]) -> tuple[pd.DataFrame, float]:
    """Return the result, and the CPU seconds that it took."""
    start = time.process_time()
    result = work()
    return result, time.process_time() - start


def measure(model: Any, table: pd.DataFrame) -> list[str]:
    """Predict the whole table, and then explain the first of the rows that go to review."""
    model.predict(table[:1], reasons=True)  # the first call opens the sessions
    decisions, predicting = timed(partial(model.predict, table))
    queued = table[decisions["abstain"]][:_EXPLAINED]
    assert len(queued) == _EXPLAINED
    explained, explaining = timed(partial(model.predict, queued, reasons=True))
    planted = first_named(explained["reason"])["name"].isin(PLANTED_COLUMNS).mean()
    return [
        f"{predicting:.1f}",
        f"{explaining:.1f}",
        f"{explaining / predicting:.1f}",
        f"{100 * planted:.1f}",
    ]


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "planted.csv"
    planted_table(_TRAINED_ON, seed=0).to_csv(path, index=False)
    flags = {"data.path": path, "data.target": "label", "cost": 0.1, "wandb.enabled": False}
    run = abstain.fit("table", run_dir=folder / "run", overrides=flags)
    table = planted_table(_PREDICTED, seed=1).drop(columns="label")
    cells = [
        ["The run", *measure(abstain.load(run), table)],
        ["Its ONNX file", *measure(abstain.load(abstain.export(run)), table)],
    ]
    header = [
        "Model",
        f"Deciding {_PREDICTED:,} rows (CPU s)",
        f"Reasons for {_EXPLAINED:,} rows (CPU s)",
        "Ratio",
        "Top reason is planted (%)",
    ]
    processor = torch.cpu.get_capabilities().get("cpu_name")
    made = f"{processor}, torch {torch.__version__}; one round.\n\n{markdown_rows(header, cells)}"
    page = ROOT / "docs/reasons.md"
    page.write_text(with_tables(page, {"reasons": made}), encoding="utf-8")
    print(made)


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m benchmarks.reasons", description=__doc__)
    parser.add_argument("folder", type=Path, help="for the run; empty it after changing the recipe")
    raise SystemExit(exit_status(lambda: main(parser.parse_args().folder.resolve())))
