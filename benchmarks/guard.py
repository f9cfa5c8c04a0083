"""The guard on broken rows, and `monitor` and `update` under real drift. It writes the docs."""

import warnings
from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

import abstain
from abstain.data.public.uci_files import locate
from abstain.deploy.labelled import RowReader
from abstain.deploy.monitor.baseline import Baseline
from abstain.deploy.monitor.checks import Monitor
from abstain.deploy.training_rows import TrainingRows
from abstain.reports.tables.plain import markdown_rows
from abstain.runs.run import Run
from abstain.runtime.messages import info, silence
from abstain.runtime.process import exit_status
from abstain.tables.delimited import Hints
from benchmarks.costs import read_table
from reproduce.pages import RESULTS, with_tables

_COSTS = {"vehicle": 0.2, "satimage": 0.1, "german_credit": 0.2, "thyroid": 0.1}
_SEEDS, _CONTINUOUS = 3, 20  # a column with more values than that
_MATTERS = 1.1
_YEARS, _BATCHES = (27_690, 39_130), 1000
_UPDATED_AT, _AHEAD = (29_690, 31_690, 33_690), 2_000
_GUARD_HEADER = [
    "Table",
    "Reviewed (%): a column × 1,000",
    "a column below its range",
    "¾ of the cells empty",
    "clean rows, no guard",
    "clean rows",
    "L0-1-c (%): no guard",
    "with the guard",
    "Rise",
]


def trained(folder: Path, table: pd.DataFrame, cost: float, seed: int = 0) -> Any:
    table.to_csv(path := folder.with_suffix(".csv"), index=False)
    flags = {"data.path": path, "data.target": "class", "cost": cost, "seed": seed}
    with silence():
        return abstain.fit("table", run_dir=folder, overrides=flags | {"wandb.enabled": False})


def mean_cost(model: Any, rows: pd.DataFrame) -> float:
    decided = model.predict(rows)
    wrong = decided["best_guess"].astype(str) != rows["class"].astype(str)
    return float(np.where(decided["abstain"], model.cost, wrong).mean())


def unguarded(run: Any) -> Any:
    model = abstain.load(run)
    model.policy = replace(model.policy, guard=None)
    return model


def of_guard(run: Any, table: pd.DataFrame) -> dict[str, float]:
    """Return the shares of broken test rows that go to review, and the guard's cost on clean ones.

    A column counts if breaking it matters: without the guard, the cost then rises by a tenth.
    """
    model = run.model
    plain = unguarded(run)
    test = table.iloc[run.outputs["test"].index]
    known = table.drop(test.index)
    inputs = table.columns.drop("class")

    def reviewed(rows: pd.DataFrame, by: Any = model) -> float:
        return float(by.predict(rows)["abstain"].mean())

    shares = {"clean": reviewed(test), "unguarded": reviewed(test, plain)}
    for name in map(str, known[inputs].select_dtypes("number")):
        if known[name].nunique() <= _CONTINUOUS:
            continue
        nonzero = test[test[name] != 0]
        below = known[name].min() - np.ptp(known[name]) / 3
        for kind, rows, value in (("times", nonzero, 1000 * nonzero[name]), ("below", test, below)):
            broken = rows.assign(**{name: value})
            if mean_cost(plain, broken) > _MATTERS * mean_cost(plain, rows):
                shares[f"{kind} {name}"] = reviewed(broken)
    lots = np.random.default_rng(0).random((len(test), len(inputs))).argsort(1)
    shares["empty"] = reviewed(test[inputs].mask(lots < 0.75 * len(inputs)))
    return shares | {"with": mean_cost(model, test), "without": mean_cost(plain, test)}


def guard_table(folder: Path) -> str:
    lines = []
    for name, cost in _COSTS.items():
        shipped = name in ("vehicle", "satimage")
        table = pd.read_csv(locate(name, timeout=1).path) if shipped else read_table(name)
        runs = (trained(folder / f"{name}-{seed}", table, cost, seed) for seed in range(_SEEDS))
        mean = pd.DataFrame([of_guard(run, table) for run in runs]).mean()
        worst = (mean.filter(like=kind).min() for kind in ("times ", "below "))
        shares = *worst, mean["empty"], mean["unguarded"], mean["clean"]
        lines.append(
            [
                f"{name}, c = {cost}",
                *(f"{100 * each:.1f}" for each in shares),
                *(f"{100 * mean[key]:.2f}" for key in ("without", "with")),
                f"{mean['with'] / mean['without'] - 1:+.1%}",
            ]
        )
        info(f"{name}: done")
    return markdown_rows(_GUARD_HEADER, lines)


def drift_tables(folder: Path) -> dict[str, str]:
    table = read_table("bank_marketing")
    first = table[: _YEARS[0]].sample(frac=1, random_state=0)
    half, other = first[: len(first) // 2], first[len(first) // 2 :].drop(columns="class")
    run = trained(folder / "bank", half, 0.1)
    random = np.random.default_rng(0)

    # `abstain.monitor` would load the model anew for each of a thousand batches.
    baseline = Baseline.of(Run(run.folder), run.model.policy.thresholds)
    monitor = Monitor("bank", folder, run.model, baseline)
    reader = RowReader(run.model, TrainingRows(), Hints())

    def alarms(rows: pd.DataFrame) -> list[str]:
        scored = reader.read(rows.drop(columns="class", errors="ignore"))
        return monitor.judge(scored, declared_random=False, id_column=None, path=None).alarms

    sizes = np.exp(random.uniform(np.log(200), np.log(20_000), _BATCHES)).round()
    false = fmean(
        bool(alarms(other.sample(int(n), replace=True, random_state=random))) for n in sizes
    )
    batches = {
        "The other half of 2008": other,
        "2009": table[_YEARS[0] : _YEARS[1]],
        "2010": table[_YEARS[1] :],
        "200 rows of 2008, with `age` ÷ 1,000": other[:200].assign(age=other["age"] / 1000),
    }
    lines = [[name, str(len(alarms(rows)))] for name, rows in batches.items()]
    lines.append([f"{_BATCHES:,} batches of 200 to 20,000 rows of 2008", f"in {false:.1%} of them"])

    return {
        "monitor": markdown_rows(["Batch, without labels", "Alarms"], lines),
        "update": update_table(folder, run, table),
    }


def update_table(folder: Path, run: Any, table: pd.DataFrame) -> str:
    """Update on the first rows after the drift, and test on the rows that follow those."""
    start, lines = _YEARS[0], []
    for stop in _UPDATED_AT:
        table[start:stop].to_csv(path := folder / f"labelled-{stop}.csv", index=False)
        with silence():
            made = [
                abstain.update(
                    run, path, folder / f"{kind}-{stop}", retrain=kind == "trained", audit=1
                )
                for kind in ("rule", "trained")
            ]
        models = unguarded(run), abstain.load(run), *(abstain.load(each["folder"]) for each in made)
        costs = (mean_cost(each, table[stop : stop + _AHEAD]) for each in models)
        lines.append([f"{stop - start:,}", *(f"{100 * each:.2f}" for each in costs)])
    header = ["Rows labelled", "Old run, no guard", "Old run", "New rule", "Trained again"]
    return markdown_rows(header, lines)


def main(folder: Path) -> None:
    warnings.simplefilter("ignore")
    folder.mkdir(parents=True, exist_ok=True)
    tables = {"guard": guard_table(folder), **drift_tables(folder)}
    RESULTS.write_text(with_tables(RESULTS, tables), encoding="utf-8")
    print("\n\n".join(tables.values()))


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m benchmarks.guard", description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="for the runs; empty it after changing the recipe"
    )
    raise SystemExit(exit_status(lambda: main(parser.parse_args().folder.resolve())))
