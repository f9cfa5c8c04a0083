"""A small sentence model on BANKING77, fine-tuned and frozen. It writes the docs."""

import os
from argparse import ArgumentParser
from functools import partial
from pathlib import Path

from abstain.data.cache import data_folder
from abstain.reports.tables.plain import markdown_rows
from abstain.runs.run import Run
from abstain.runtime.process import exit_status
from benchmarks.tables import saved
from benchmarks.text import of_ours, read
from reproduce.pages import RESULTS, with_tables

_ENCODER = "sentence-transformers/all-MiniLM-L6-v2@1110a243fdf4706b3f48f1d95db1a4f5529b4d41"
_USES = {"frozen": "false", "fine-tuned": "true"}  # with the value of --finetune
_METHODS = ("chow", "mcs")
_HEADINGS = ["encoder", "method", "L0-1-c", "refused", "error, never abstaining"]


def main(folder: Path) -> None:
    source = data_folder()
    os.environ["ABSTAIN_DATA"] = str(folder)  # so that the first run has to embed the texts
    folder.mkdir(parents=True, exist_ok=True)
    train = folder / "banking77.csv"
    test = folder / "banking77-test.csv"
    read(source, "banking77", "train").to_csv(train, index=False)
    read(source, "banking77", "test").to_csv(test, index=False)

    lines = []
    for use, finetune in _USES.items():
        for method in _METHODS:
            run = folder / f"{use}-{method}"
            flags = f"--data.encoder {_ENCODER} --finetune {finetune} --method {method}"
            measure = partial(of_ours, "text", train, test, run, flags)
            figures = saved(run.with_suffix(".json"), measure)
            refused = Run(run).result()["test"]["rejection_ratio"]
            shares = [f"{100 * x:.2f}" for x in (figures["loss"], refused, figures["error"])]
            lines.append([use, f"`{method}`", *shares])
    table = markdown_rows(_HEADINGS, lines)
    RESULTS.write_text(with_tables(RESULTS, {"finetune": table}), encoding="utf-8")
    print(table)


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m benchmarks.finetune", description=__doc__)
    parser.add_argument("folder", type=Path, help="for the runs; empty it after changing a recipe")
    raise SystemExit(exit_status(lambda: main(parser.parse_args().folder.resolve())))
