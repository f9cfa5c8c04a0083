"""Chains of language models beside simpler rules, and their certificates beside MAPIE's."""

import json
import shutil
import warnings
from argparse import ArgumentParser
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import abstain
from abstain.reports.tables.plain import markdown_rows
from abstain.runs.run import Run
from abstain.runtime.files import write_atomically
from abstain.runtime.process import exit_status
from benchmarks import answer_sets, answer_speed
from benchmarks.answer_peers import PEERS, candidates_of
from benchmarks.answer_sets import MISTAKES, AnswerSet
from reproduce.pages import RESULTS, with_tables

SETS = {
    "mmlu_pro": answer_sets.mmlu_pro,
    "nq_open": answer_sets.nq_open,
    "nq_open_unstated": answer_sets.nq_open_unstated,
    "right_wrong": answer_sets.right_wrong,
    "halueval": answer_sets.halueval,
}
_OURS = "abstain"
_MAX_ERROR = 0.1
_CONFIDENCE = 0.9
_DRAWS = 5  # of rows to certify on, for each split
_CERTIFIED_GROUPS = 300


def remembered(path: Path, measure: Callable[[], Any]) -> Any:
    """Return the result in this file, and measure it first if there is none."""
    if not path.exists():
        write_atomically(path, json.dumps(measure()).encode())
    return json.loads(path.read_bytes())


def fit(data: AnswerSet, labels: int, reviews: str, seed: int, folder: Path) -> np.ndarray:
    """Fit a chain on so many rows in `folder`/run, and return a mask of those rows."""
    path = folder / "table.parquet"
    data.table.to_parquet(path)
    keys = {
        "data.path": path,
        "data.models": data.models,
        "data.test_size": 1 - labels / len(data.table),
        "seed": seed,
    }
    shutil.rmtree(folder / "run", ignore_errors=True)
    costs = abstain.Costs(**data.costs(reviews))
    abstain.fit("answers", costs=costs, run_dir=folder / "run", overrides=keys | data.keys)
    return np.isin(np.arange(len(data.table)), Run(folder / "run").outputs("val").index)


def costs_on_split(
    data: AnswerSet, labels: int, reviews: str, seed: int, folder: Path
) -> dict[str, float]:
    """Return each method's cost on the other rows, as a share of sending them all to a person."""
    labelled = fit(data, labels, reviews, seed, folder)
    test = Run(folder / "run").result()["test"]
    assert test["samples"] == (~labelled).sum()
    costs = data.costs(reviews)
    candidates = candidates_of(data, labelled, costs)
    means = {_OURS: test["abstention_loss"]}
    for name, peer in PEERS.items():
        means[name] = float(peer(candidates, labelled, costs)[~labelled].mean())
    return {name: mean / costs["review"] for name, mean in means.items()}


def certificates_on_split(data: AnswerSet, seed: int, folder: Path) -> list[dict[str, Any]]:
    """Certify on some held-out groups, and judge each certificate on all the held-out rows."""
    from mapie.risk_control import BinaryClassificationController, precision

    population = data.table[~fit(data, 300, "dear", seed, folder)]
    decisions = abstain.load(folder / "run").predict(population, details=True)
    right = decisions["best_guess"].fillna("") == population["truth"]

    def chances(rows: pd.DataFrame) -> np.ndarray:
        p_right = decisions["p_right"][rows.index]
        return np.column_stack([1 - p_right, p_right])

    random = np.random.default_rng(seed)
    records = []
    for _ in range(_DRAWS):
        groups = random.choice(population["group"].unique(), _CERTIFIED_GROUPS, replace=False)
        sample = population[population["group"].isin(groups)]
        sample.to_parquet(folder / "sample.parquet")
        certificate = abstain.certify(
            folder / "run", folder / "sample.parquet", max_error=_MAX_ERROR, confidence=_CONFIDENCE
        )
        ours = pd.Series(False, population.index)
        if certificate:
            assert certificate["groups"] == _CERTIFIED_GROUPS
            ours = ~abstain.load(folder / "run", certified=True).predict(population)["abstain"]
        controller = BinaryClassificationController(chances, precision, 1 - _MAX_ERROR, _CONFIDENCE)
        controller.calibrate(sample, right[sample.index].to_numpy(int))
        threshold = min(np.ravel(controller.valid_predict_params), default=np.inf)
        for method, answered in ((_OURS, ours), ("MAPIE", decisions["p_right"] >= threshold)):
            records.append(
                {
                    "method": method,
                    "found": bool(answered.any()),
                    "answered": float(answered.mean()),
                    "broken": bool((answered & ~right).sum() > _MAX_ERROR * answered.sum()),
                }
            )
    return records


def cost_cells(splits: pd.DataFrame) -> list[str]:
    """Return each method's mean, and then ours less the best peer's, with its standard error."""
    means = splits.mean()
    difference = splits[_OURS] - splits[means.drop(_OURS).idxmin()]
    error = difference.std() / len(difference) ** 0.5
    return [*(f"{x:.3f}" for x in means), f"{difference.mean():+.3f} ± {error:.3f}"]


def main(folder: Path, seeds: range, names: list[str]) -> None:
    warnings.simplefilter("ignore")
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for name in names:
        data = SETS[name]()
        for reviews, labels in product(MISTAKES, data.labels):
            splits = [
                remembered(
                    folder / f"{name}-{reviews}-{labels}-{seed}.json",
                    partial(costs_on_split, data, labels, reviews, seed, folder),
                )
                for seed in seeds
            ]
            rows.append([name, reviews, f"{labels:,}", *cost_cells(pd.DataFrame(splits))])
            print(*rows[-1], flush=True)
    header = ["Data", "Review", "Labels", _OURS, *PEERS, "Ours − the best peer"]
    tables = {"answer_costs": markdown_rows(header, rows)}
    if "halueval" in names:
        measure = partial(certificates_on_split, answer_sets.halueval())
        paths = {seed: folder / f"certificates-{seed}.json" for seed in seeds}
        draws = [
            x for seed in seeds for x in remembered(paths[seed], partial(measure, seed, folder))
        ]
        shares = pd.DataFrame(draws).groupby("method", sort=False).mean()
        cells = [[str(name), *(f"{100 * x:.0f}" for x in row)] for name, row in shares.iterrows()]
        header = ["Method", "Certificate found (%)", "Cases answered (%)", "Promise broken (%)"]
        tables["answer_certificates"] = markdown_rows(header, cells)
    if names == list(SETS) and seeds.start == 0:
        rows = remembered(folder / "speed.json", partial(answer_speed.speed_rows, folder / "speed"))
        tables["answer_speed"] = markdown_rows(answer_speed.HEADER, rows)
        RESULTS.write_text(with_tables(RESULTS, tables), encoding="utf-8")
    print(*tables.values(), sep="\n\n")


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m benchmarks.answers", description=__doc__)
    parser.add_argument("folder", type=Path, help="for the results; repeat the command to go on")
    parser.add_argument("--splits", type=int, default=10)
    parser.add_argument("--first_seed", type=int, default=0, help="another one, for development")
    parser.add_argument("--data", nargs="+", choices=list(SETS), default=list(SETS))
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.splits)
    raise SystemExit(exit_status(lambda: main(arguments.folder.resolve(), seeds, arguments.data)))
