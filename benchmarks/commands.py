"""Whole commands on a run from scores, beside a script that only imports and reads the file."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

from abstain.reports.tables.plain import markdown_rows
from reproduce.pages import ROOT, with_tables
from reproduce.steps import python_path

ROWS = 10_000
REPEATS = 5
_SCRIPT = "import pandas, scipy.stats; pandas.read_csv('new.csv')"
_FIT = "fit --config scores --data.path past.csv --data.target label --data.scores p_ --cost 0.1"
COMMANDS = {
    "fit --config scores": _FIT + " --run_dir run{repeat}",
    "certify": "certify run{repeat} new.csv --max_error 0.1",
    "predict": "predict run{repeat} new.csv",
    "monitor": "monitor run{repeat} new.csv",
}


def scores_table(rows: int, seed: int) -> pd.DataFrame:
    """Return an overconfident model's probabilities for three classes, with the true class."""
    random = np.random.default_rng(seed)
    logits = 2 * random.normal(size=(rows, 3))
    labels = np.array(list("abc"))[(logits + random.gumbel(size=logits.shape)).argmax(1)]
    odds = np.exp(1.5 * logits)
    probabilities = (odds / odds.sum(1, keepdims=True)).round(6)
    return pd.DataFrame(probabilities, columns=["p_a", "p_b", "p_c"]).assign(label=labels)


def seconds(arguments: list[str], folder: str) -> float:
    environment = os.environ | {"PYTHONPATH": python_path()}
    started = time.monotonic()
    subprocess.run(
        [sys.executable, *arguments], cwd=folder, env=environment, capture_output=True, check=True
    )
    return time.monotonic() - started


def main() -> None:
    lines = []
    with tempfile.TemporaryDirectory() as folder:
        for seed, name in enumerate(("past.csv", "new.csv")):
            scores_table(ROWS, seed).to_csv(Path(folder, name), index=False)
        for name, command in COMMANDS.items():
            ours = []
            script = []
            for repeat in range(REPEATS):
                words = command.format(repeat=repeat).split()
                ours.append(seconds(["-m", "abstain", *words], folder))
                script.append(seconds(["-c", _SCRIPT], folder))
            figures = median(ours), median(script), median(ours) / median(script)
            lines.append([f"`{name}`", *(f"{figure:.2f}" for figure in figures)])
    table = markdown_rows(["Command", "abstain (s)", "The script (s)", "Ratio"], lines)
    page = ROOT / "docs/performance.md"
    page.write_text(with_tables(page, {"commands": table}), encoding="utf-8")
    print(table)


if __name__ == "__main__":
    main()
