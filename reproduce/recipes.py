"""Train our own recipes for CIFAR-10 one at a time, and write their table in docs/results.md."""

import json
import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from abstain.config.identity import grouped
from abstain.reports.tables.plain import markdown_rows
from abstain.runtime.errors import RunError
from abstain.runtime.process import exit_status
from abstain.runtime.text import to_csv
from reproduce.pages import Record, deliver, read_records
from reproduce.steps import Journal, Step

_RUNS = [
    *(("cifar_fast", method, seed) for method in ("chow", "mcs", "acs") for seed in range(3)),
    ("cifar_best", "chow", 0),
]


def fit_step(folder: Path, config: str, method: str, seed: int, more: Sequence[str] = ()) -> Step:
    run = folder / f"{config}-{method}-seed{seed}"

    def figures(printed: str) -> dict[str, Any]:
        result = json.loads((run / "result.json").read_bytes())
        test, hardware = result["test"], result["hardware"]
        return {
            "config": config,
            "method": method,
            "seed": seed,
            "val_abstention_loss": result["val"]["abstention_loss"],
            "test_abstention_loss": test["abstention_loss"],
            "test_rejection_ratio": test["rejection_ratio"],
            "test_error_without_abstention": test["never_abstain"]["abstention_loss"],
            "hardware": f"{hardware['name']}, {hardware['precision']}",
            "threads": hardware["threads"],
        }

    flags = [f"--config={config}", f"--method={method}", f"--seed={seed}", f"--run_dir={run}"]
    return Step(run.name, ["abstain", "fit", *flags, *more], figures)


def recipe_records(steps: dict[str, dict[str, Any]]) -> list[Record]:
    """A record for each finished fit among a journal's steps."""
    fits = (step for step in steps.values() if "config" in step.get("figures", {}))
    return read_records(to_csv([step["figures"] | {"seconds": step["seconds"]} for step in fits]))


def recipes_table(records: Sequence[Record]) -> str:
    def line(runs: list[Record]) -> list[str]:
        def mean(key: str) -> str:
            return f"{100 * fmean(float(run[key]) for run in runs):.2f}"

        # A run that had only a part of the cores says nothing of the recipe's time.
        timed = [run for run in runs if int(run["threads"]) == max(int(x["threads"]) for x in runs)]
        return [
            f"`{runs[0]['config']}`",
            f"`{runs[0]['method']}`",
            f"**{mean('test_abstention_loss')}**",
            ", ".join(f"{100 * float(run['test_abstention_loss']):.2f}" for run in runs),
            mean("test_rejection_ratio"),
            mean("test_error_without_abstention"),
            f"{max(float(run['seconds']) for run in timed) / 60:.1f}",
            runs[0]["hardware"],
        ]

    header = ["config", "method", "L0-1-c", "by seed", "rejection", "error, never abstaining"]
    groups = grouped(records, lambda run: (run["config"], run["method"]))
    return markdown_rows([*header, "longest, minutes", "hardware"], list(map(line, groups)))


def main(folder: Path) -> None:
    journal = Journal(folder)
    steps = [fit_step(folder, *run) for run in _RUNS]
    journal.run(steps)
    if failed := [step.name for step in steps if journal.status(step.name) != "done"]:
        raise RunError(
            f"{failed[0]} failed; see {journal.log(failed[0])}. Run this again to retry."
        )
    records = recipe_records(journal.steps)
    tables, files = {"recipes": recipes_table(records)}, {"recipes.csv": to_csv(records)}
    deliver(folder / "table", tables, files, docs=True)


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m reproduce.recipes", description=__doc__)
    parser.add_argument("folder", type=Path, help="where the runs go")
    sys.exit(exit_status(lambda: main(parser.parse_args().folder)))
