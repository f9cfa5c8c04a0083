"""The `scorecard` recipe beside logistic regression with a tuned threshold, on the same splits.

It resumes, and writes the docs.
"""

import time
from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import pandas as pd

from abstain.losses.scorecard import CANDIDATES
from abstain.reports.tables.plain import markdown_rows
from abstain.runs.run import Run
from abstain.runtime.messages import info
from abstain.runtime.process import isolated
from abstain.training.commands import find_run
from abstain.training.fit import fit
from benchmarks import costs, tables
from benchmarks.peers import peer_losses
from reproduce.pages import KEPT, RESULTS, with_tables

# The tables and their costs were fixed before any result was seen. The recipe was developed on
# out-of-fold rows of the first group and of the small tables.
DEVELOPED_ON = {"satimage": 0.1, "mlc_churn": 0.1, "spam7": 0.1}
HELD_BACK = {"cells": 0.2, "credit_data": 0.2, "hpc_data": 0.2, "email": 0.1, "thyroid": 0.1}
SMALL = {"vehicle": 0.2, "yeast": 0.4, "biopsy": 0.1, "Pima.te": 0.2}
COSTS = DEVELOPED_ON | HELD_BACK | SMALL
SPLITS = 10
FIGURES = KEPT / "scorecard.csv"
_OURS = "scorecard"
_TUNED = "logistic, tuned"
_CHOW = "logistic, Chow"


def read_table(name: str) -> pd.DataFrame:
    return costs.read_table(name) if name == "thyroid" else tables.read_table(name)


def measure_split(folder: Path, name: str, seed: int) -> dict[str, Any]:
    """Fit both models on one split, and return their test L0-1-c."""
    path = folder / f"{name}.csv"
    flags = {"data.path": str(path), "data.target": "class", "cost": COSTS[name], "seed": seed}
    flags |= {"wandb.enabled": False, "model.guard": False, "trainer.enable_progress_bar": False}
    config, run_folder = find_run(_OURS, flags, folder / "runs" / f"{name}-{seed}")
    started = time.process_time()
    with isolated():
        fit(config, run_folder)
    seconds = round(time.process_time() - started, 1)
    run = Run(run_folder)
    result = run.result()
    test_rows = run.outputs("test").index
    baseline = peer_losses("logistic", pd.read_csv(path), test_rows, COSTS[name], seed)
    (chosen,) = run.weight_arrays(lambda key: key == "surrogate.chosen").values()
    return {
        "seconds": seconds,
        "chosen": CANDIDATES[chosen.argmax()],
        _OURS: result["test"]["abstention_loss"],
        **baseline,
    }


def measure(folder: Path, name: str, seed: int) -> dict[str, object]:
    path = folder / "figures" / f"{name}-{seed}.json"
    figures = tables.saved(path, partial(measure_split, folder, name, seed))
    info(f"{name}, split {seed}: {figures[_OURS]:.2%} against {figures[_TUNED]:.2%}")
    return {"data": name, "seed": seed, **figures}


def summary(figures: pd.DataFrame) -> str:
    """Return the Markdown table, and the mean shares under it."""
    header = [
        "Table",
        "c",
        "Logistic, Chow's threshold (%)",
        "Logistic, tuned threshold (%)",
        "`scorecard` (%)",
        "`scorecard` − tuned, ± s.e.",
        "`scorecard` ÷ tuned",
        "Choice, and its number of splits",
    ]
    rows = []
    shares = {}
    worse = []
    for name, cost in COSTS.items():
        of_table = figures[figures["data"] == name]
        losses = 100 * of_table[[_CHOW, _TUNED, _OURS]]
        gap = losses[_OURS] - losses[_TUNED]
        error = gap.std() / len(gap) ** 0.5
        shares[name] = losses[_OURS].mean() / losses[_TUNED].mean()
        if gap.mean() > 2 * error:
            worse.append(name)
        group = " (held back)" if name in HELD_BACK else " (small)" if name in SMALL else ""
        counts = of_table["chosen"].value_counts()
        rows.append(
            [
                f"{name}{group}",
                str(cost),
                *(f"{mean:.2f}" for mean in losses.mean()),
                f"{gap.mean():+.2f} ± {error:.2f}",
                f"{shares[name]:.3f}",
                ", ".join(f"{candidate} {count}" for candidate, count in counts.items()),
            ]
        )
    by_table = pd.Series(shares)
    large = by_table.drop(list(SMALL))
    return (
        f"{markdown_rows(header, rows)}\n\n"
        f"On the {len(large)} tables of 2,000 rows or more, `scorecard` costs {large.mean():.3f} "
        "times as much as logistic regression with a tuned threshold, on average. That ratio is "
        f"{by_table[list(HELD_BACK)].mean():.3f} on those held back, and "
        f"{by_table[list(SMALL)].mean():.3f} on the small ones. It is worse by over two paired "
        f"standard errors on {', '.join(worse) or 'no table'}."
    )


def main(folder: Path, splits: int, jobs: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in COSTS:
        read_table(name).to_csv(folder / f"{name}.csv", index=False)
    calls = (
        joblib.delayed(measure)(folder, name, seed) for seed in range(splits) for name in COSTS
    )
    figures = pd.DataFrame(joblib.Parallel(n_jobs=jobs)(calls)).round(6)
    table = summary(figures)
    print(table)
    if splits == SPLITS:
        figures.to_csv(FIGURES, index=False)
        RESULTS.write_text(with_tables(RESULTS, {"scorecard": table}), encoding="utf-8")


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m benchmarks.scorecard", description=__doc__)
    parser.add_argument("folder", type=Path, help="after changing the recipe, delete it")
    parser.add_argument(
        "--splits", type=int, default=SPLITS, help=f"only {SPLITS}, the default, write the docs"
    )
    parser.add_argument("--jobs", type=int, default=-1, help="by default, one for each core")
    arguments = parser.parse_args()
    main(arguments.folder.resolve(), arguments.splits, arguments.jobs)
