"""How the time and memory of `fit` and `predict` grow with a CSV file's rows."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from abstain.reports.tables.plain import markdown_rows
from benchmarks.measuring import Command
from reproduce.pages import ROOT, with_tables


def made_up(rows: int) -> pd.DataFrame:
    """An id, eight numbers of which one has gaps, two categories, and three classes."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(rows, 8)).round(4)).add_prefix("x")
    table["region"] = random.choice(list("abcdefgh"), rows)
    table["plan"] = random.choice(["basic", "plus", "pro"], rows)
    signal = table["x0"] * table["x1"] + table["x2"] + (table["plan"] == "pro")
    table["class"] = np.digitize(signal + 0.3 * random.normal(size=rows), [-0.5, 1])
    table["x3"] = table["x3"].mask(random.random(rows) < 0.1)
    return table.rename_axis("id")


def main() -> None:
    lines = []
    for rows in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as name:
            path, run = Path(name, "rows.csv"), Path(name, "run")
            made_up(rows).to_csv(path)
            data = f"--data.path {path} --data.target class --cost 0.1"
            commands = f"fit --config table {data} --run_dir {run}", f"predict {run} {path} --id id"
            costs = [Command(f"abstain {each}", whole=True).measure(gpu=False) for each in commands]
        cells = (x for each in costs for x in (f"{each.seconds:.0f}", f"{each.memory / 1e9:.2f}"))
        lines.append([f"{rows:,}", *cells])
    table = markdown_rows(["Rows", "`fit`, s", "Peak GB", "`predict`, s", "Peak GB"], lines)
    page = ROOT / "docs/performance.md"
    page.write_text(with_tables(page, {"rows": table}), encoding="utf-8")
    print(table)


if __name__ == "__main__":
    main()
