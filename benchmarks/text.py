"""The recipes for text beside TF-IDF, on BANKING77 and CLINC150. It writes the docs."""

import os
import time
import warnings
from argparse import ArgumentParser
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline, make_union

import abstain
from abstain.data.cache import data_folder
from abstain.reports.tables.plain import markdown_rows
from abstain.runs.run import Run
from abstain.runtime.errors import InputError
from abstain.runtime.process import exit_status
from benchmarks.measuring import Command
from benchmarks.peers import losses_of
from benchmarks.tables import saved
from reproduce.pages import RESULTS, with_tables

_COST, _OUT_OF_SCOPE, _MANY = 0.1, "oos", 100_000
_RECIPES = ("table", "text")
_HEADER = ["Data", "Model", "L0-1-c (%)", "Error with no abstention (%)", "Seconds", "Peak GB"]
_SCOPE_HEADER = ["", "Own rule: accuracy (%)", "recall (%)", "Tuned: accuracy (%)", "recall (%)"]


def read(source: Path, name: str, split: str) -> pd.DataFrame:
    if not (found := sorted((source / name).glob(f"{split}.csv*"))):
        raise InputError(f"save {source / name / split}.csv, as docs/results.md says.")
    return pd.read_csv(found[0], keep_default_na=False)


def of_ours(config: str, train: Path, test: Path, run: Path, flags: str = "") -> dict[str, float]:
    data = f"--data.path {train} --data.test_path {test} --data.target class --cost {_COST} {flags}"
    cost = Command(f"abstain fit --config {config} {data} --run_dir {run}", whole=True).measure(
        False
    )
    result = Run(run).result()["test"]
    error = result["never_abstain"]["abstention_loss"]
    return {"loss": result["abstention_loss"], "error": error, **vars(cost)}


def of_peer(train: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    """Logistic regression on all rows, with a threshold from another that leaves a fifth out."""
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    runs = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True)
    peer = make_pipeline(make_union(words, runs), LogisticRegression(C=30, max_iter=1000))
    started = time.monotonic()
    most, rest = train_test_split(train, test_size=0.2, stratify=train["class"], random_state=0)
    held = peer.fit(most["text"], most["class"]).predict_proba(rest["text"])
    chances = peer.fit(train["text"], train["class"]).predict_proba(test["text"])
    known, target = (peer.classes_.searchsorted(each["class"]) for each in (rest, test))
    return {
        "loss": losses_of(held, known, chances, target, _COST)["tuned"],
        "error": float(np.mean(chances.argmax(1) != target)),
        "seconds": time.monotonic() - started,
    }


def out_of_scope(run: Path, val: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    """In-scope accuracy and out-of-scope recall, where an abstention counts as out of scope."""
    model = abstain.load(run)
    held, found = (model.predict(each).assign(truth=each["class"]) for each in (val, test))

    def right(rows: pd.DataFrame, threshold: float) -> pd.Series:
        return rows["best_guess"].where(rows["score"] > threshold, _OUT_OF_SCOPE) == rows["truth"]

    best = max(
        np.quantile(held["score"], np.linspace(0, 0.2, 201)), key=lambda x: right(held, x).sum()
    )
    inside, figures = found["truth"] != _OUT_OF_SCOPE, dict[str, float]()
    for name, threshold in (("own", 0.0), ("tuned", best)):
        marks = right(found, threshold)
        figures |= {
            f"{name} accuracy": marks[inside].mean(),
            f"{name} recall": marks[~inside].mean(),
        }
    return figures


def enlarged(table: pd.DataFrame) -> pd.DataFrame:
    """Texts that join the first half of one to the second half of another of its class."""
    rows = table.sample(_MANY, replace=True, random_state=0).reset_index(drop=True)
    first = rows["text"].str.split()
    second = first.groupby(rows["class"]).shift().fillna("")
    halves = (
        [*a[: len(a) // 2 + 1], *b[len(b) // 2 :]] for a, b in zip(first, second, strict=True)
    )
    return rows.assign(text=list(map(" ".join, halves)))


def line(data: str, model: str, figures: dict[str, float]) -> list[str]:
    shares = (f"{100 * figures[key]:.2f}" if key in figures else "-" for key in ("loss", "error"))
    memory = f"{figures['memory'] / 1e9:.1f}" if "memory" in figures else "-"
    seconds = f"{figures['seconds']:.0f}" if "seconds" in figures else "-"
    return [data, model, *shares, seconds, memory]


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    source, lines = data_folder(), []
    os.environ["ABSTAIN_DATA"] = str(folder)  # so that no embedding is cached from another run
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("banking77", "clinc150"):
        tables = [read(source, name, split) for split in ("train", "test")]
        train, test = (each[each["class"] != _OUT_OF_SCOPE] for each in tables)
        paths = folder / f"{name}.csv", folder / f"{name}-test.csv"
        for table, path in zip((train, test), paths, strict=True):
            table.to_csv(path, index=False)
        for config in _RECIPES:
            run = folder / f"{name}-{config}"
            figures = saved(run.with_suffix(".json"), partial(of_ours, config, *paths, run))
            lines.append(line(name, f"`{config}`", figures))
        figures = saved(folder / f"{name}-peer.json", partial(of_peer, train, test))
        lines.append(line(name, "TF-IDF, scikit-learn", figures))

    enlarged(read(source, "banking77", "train")).to_csv(many := folder / "many.csv", index=False)
    measure = partial(of_ours, "table", many, folder / "banking77-test.csv", folder / "many")
    figures = saved(folder / "many.json", measure)
    lines.append(line(f"{_MANY:,} made up", "`table`", {"memory": figures["memory"]}))

    scope, held = [], [read(source, "clinc150", split) for split in ("val", "test")]
    for config in _RECIPES:
        measure = partial(out_of_scope, folder / f"clinc150-{config}", *held)
        figures = saved(folder / f"scope-{config}.json", measure)
        scope.append([f"`{config}`", *(f"{100 * each:.1f}" for each in figures.values())])
    made = {"text": markdown_rows(_HEADER, lines), "scope": markdown_rows(_SCOPE_HEADER, scope)}
    RESULTS.write_text(with_tables(RESULTS, made), encoding="utf-8")
    print(*made.values(), sep="\n\n")


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m benchmarks.text", description=__doc__)
    parser.add_argument("folder", type=Path, help="for the runs; empty it after changing a recipe")
    raise SystemExit(exit_status(lambda: main(parser.parse_args().folder.resolve())))
