"""The time of `predict` beside a scikit-learn forest's, on two tables. It writes the docs."""

import subprocess
import sys
import time
import warnings
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import joblib
import pandas as pd

import abstain
from abstain.reports.tables.plain import markdown_rows
from abstain.runtime.process import exit_status
from benchmarks import tables
from benchmarks.costs import read_table
from benchmarks.peers import make_peers
from reproduce.pages import ROOT, with_tables

_SMALL = 3000
_TRAINED_ON = 10_000
_MANY = 100_000
_FIRST_ANSWER = """
import pandas, {0}
{0}.load({1!r}).predict(pandas.read_csv({2!r}))
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def alternating(
    ours: Callable[[], object], theirs: Callable[[], object], pairs: int
) -> list[float]:
    """The median seconds of each, and the median of their ratios, after one pair to warm up."""

    def seconds(work: Callable[[], object]) -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    times = [(seconds(ours), seconds(theirs)) for _ in range(1 + pairs)][1:]
    return [*map(median, zip(*times, strict=True)), median(a / b for a, b in times)]


def first_answer(module: str, model: Path, row: Path) -> float:
    """Answer one row in a new process, and return its peak megabytes."""
    code = _FIRST_ANSWER.format(module, str(model), str(row))
    return int(subprocess.check_output([sys.executable, "-c", code])) * 1024 / 1e6


def fitted(known: pd.DataFrame, folder: Path) -> tuple[Any, Path, Any]:
    """Return our model for these rows, its ONNX file, and a forest."""
    path = folder.with_suffix(".csv")
    known.to_csv(path, index=False)
    flags = {"data.path": path, "data.target": "class", "cost": 0.1, "wandb.enabled": False}
    run = abstain.fit("table", run_dir=folder, overrides=flags)
    forest = make_peers(0)["forest"].fit(known.drop(columns="class"), known["class"])
    return abstain.load(run), abstain.export(run), forest


def timings(
    title: str, models: tuple[Any, Path, Any], later: pd.DataFrame
) -> list[tuple[str, list[float]]]:
    ours, file, forest = models
    many = later.sample(_MANY, replace=True, random_state=0)
    lines = []
    for source, model in (("the run", ours), ("ONNX", abstain.load(file))):
        for name, rows, pairs in (("one row", later[:1], 200), (f"{_MANY:,} rows", many, 5)):
            both = partial(model.predict, rows), partial(forest.predict, rows)
            lines.append((f"{title}: {name}, from {source}", alternating(*both, pairs)))
    return lines


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    folder.mkdir(parents=True, exist_ok=True)
    small = tables.read_table("satimage").sample(frac=1, random_state=0)
    models = fitted(small[:_SMALL], folder / "satimage")
    lines = timings("satimage", models, small[_SMALL:].drop(columns="class"))

    table = read_table("bank_marketing").sample(frac=1, random_state=0)
    later = table[_TRAINED_ON:].drop(columns="class")
    models = fitted(table[:_TRAINED_ON], folder / "bank_marketing")
    lines += timings("bank_marketing", models, later)
    _, file, forest = models
    pickled = folder / "forest.joblib"
    joblib.dump(forest, pickled)
    row = folder / "row.csv"
    later[:1].to_csv(row, index=False)
    starts = (
        partial(first_answer, "abstain", file, row),
        partial(first_answer, "joblib", pickled, row),
    )
    lines.append(("A new process to its first answer, from ONNX", alternating(*starts, 5)))
    cells = [
        [name, *(f"{1000 * x:,.1f} ms" for x in times), f"{ratio:.2f}"]
        for name, (*times, ratio) in lines
    ]
    mine, theirs = (start() for start in starts)
    cells.append(["Its peak memory", f"{mine:.0f} MB", f"{theirs:.0f} MB", f"{mine / theirs:.2f}"])
    made = markdown_rows(["Work", "abstain", "scikit-learn", "Ratio"], cells)
    page = ROOT / "docs/performance.md"
    page.write_text(with_tables(page, {"serving": made}), encoding="utf-8")
    print(made)


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m benchmarks.serving", description=__doc__)
    parser.add_argument("folder", type=Path, help="for the run; empty it after changing the recipe")
    raise SystemExit(exit_status(lambda: main(parser.parse_args().folder.resolve())))
