"""The `table` recipe under real costs, beside calibrated peers. It resumes, and writes the docs."""

import json
import math
import warnings
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import StratifiedKFold

import abstain
from abstain import Costs
from abstain.data.cache import data_folder
from abstain.decisions.costs import Prices
from abstain.decisions.outcomes import Outcomes
from abstain.reports.tables.plain import markdown_rows
from abstain.runs.run import Run
from abstain.runtime.errors import InputError
from abstain.runtime.messages import info, silence
from abstain.runtime.process import exit_status
from benchmarks.peers import make_peers
from reproduce.pages import KEPT, RESULTS, ROOT, with_tables


def _mistakes(*listed: tuple[str, str, Any]) -> list[dict[str, Any]]:
    return [dict(zip(("truth", "answer", "cost"), each, strict=True)) for each in listed]


def _of_amount(times: float) -> dict[str, Any]:
    return {"column": "amount", "times": times}


# Each case's table and prices.
CASES = {
    "german_credit": (
        "german_credit",
        Costs(0.4, mistakes=_mistakes(("bad", "good", 5), ("good", "bad", 1))),
    ),
    "german_credit, amounts": (
        "german_credit",
        Costs(
            100,
            mistakes=_mistakes(("bad", "good", _of_amount(0.5)), ("good", "bad", _of_amount(0.1))),
        ),
    ),
    "thyroid": ("thyroid", Costs(1, 5, _mistakes(("1", "3", 200), ("2", "3", 50)))),
    "bank_marketing": (
        "bank_marketing",
        Costs(1.5, mistakes=_mistakes(("yes", "no", 20), ("no", "yes", 3))),
    ),
}
_FILES = {
    "thyroid": (102, ["train.csv", "test.csv"]),
    "bank_marketing": (222, ["bank_marketing.csv.gz"]),
}
SPLITS, OURS, PAST, AHEAD = 10, "table", 10_000, 2_000
PEERS, FIGURES = ("logistic", "forest", "boosting"), KEPT / "costs.csv"


def read_table(name: str) -> pd.DataFrame:
    if name not in _FILES:
        return pd.read_csv(ROOT / "examples" / f"{name}.csv")
    number, files = _FILES[name]
    paths = [data_folder() / name / each for each in files]
    if not all(path.is_file() for path in paths):
        raise InputError(
            f"save UCI's data set {number} as {' and '.join(map(str, paths))}, with a header, "
            "commas, and its target under `class`; see docs/results.md."
        )
    table = pd.concat(map(pd.read_csv, paths), ignore_index=True)
    return table.drop(columns="duration", errors="ignore").astype({"class": str})


def one_split(name: str, seed: int) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the rows and the flags that split them. A cut in time tests on the rows after it."""
    table = read_table(name)
    if name != "bank_marketing":
        return table, {}
    end = len(table) - (SPLITS - 1 - seed) * AHEAD
    window = table.iloc[end - AHEAD - PAST : end].rename_axis("order").reset_index()
    return window, {"data.time_column": "order", "data.test_size": AHEAD / len(window)}


def peer_costs(table: pd.DataFrame, test: np.ndarray, costs: Costs, seed: int) -> dict[str, float]:
    """Return each peer's mean cost under our rule, with either of scikit-learn's calibrations."""
    inputs = table.drop(columns=["class", "order"], errors="ignore")
    target, classes = pd.factorize(table["class"], sort=True)
    train, prices = (
        np.setdiff1d(np.arange(len(table)), test),
        Prices(costs, list(classes), len(classes)),
    )
    amounts, found = table[costs.columns].to_numpy(float)[test], {}
    for name in PEERS:
        for method in ("sigmoid", "isotonic"):
            folds = StratifiedKFold(5, shuffle=True, random_state=seed)
            peer = CalibratedClassifierCV(
                make_peers(seed)[name], method=method, cv=folds, ensemble=False
            )
            with warnings.catch_warnings(action="ignore"):
                chances = peer.fit(inputs.iloc[train], target[train]).predict_proba(
                    inputs.iloc[test]
                )
            with np.errstate(divide="ignore"):
                answer, acceptance = prices.choose(np.log(chances), amounts)
            paid = prices.paid(target[test], np.where(acceptance > 0, answer, -1), amounts)
            found[f"{name}, {method}"] = float(paid.mean())
    return found


def measure(folder: Path, case: str, seed: int) -> dict[str, Any]:
    (name, costs), stem = CASES[case], f"{case.replace(', ', '-')}-{seed}"
    table, flags = one_split(name, seed)
    table.to_csv(path := folder / f"{stem}.csv", index=False)
    flags |= {"data.path": path, "data.target": "class", "seed": seed, "wandb.enabled": False}
    with silence(), warnings.catch_warnings(action="ignore"):
        run = abstain.fit("table", costs=costs, run_dir=folder / stem, overrides=flags)
    if not (saved := folder / f"{stem}.json").is_file():
        saved.write_text(
            json.dumps(peer_costs(table, run.outputs["test"].index.to_numpy(), costs, seed))
        )
    test = run.result["test"]
    info(f"{case}, split {seed}: done")
    rules = {
        key: test[key]["abstention_loss"]
        for key in ("never_abstain", "always_abstain", "best_threshold")
    }
    saved_test, prices = Run(run.folder).outputs("test"), Run(run.folder).prices()
    _, confidence = prices.choose(saved_test.predictions.logits, saved_test.predictions.amounts)
    unguarded = Outcomes.of(saved_test, prices).reviewing(confidence <= 0)
    ours = {"data": case, "seed": seed, OURS: test["abstention_loss"]}
    rules["no_guard"] = unguarded.mean_cost()
    return ours | json.loads(saved.read_text()) | rules


def _mean_with_error(gaps: pd.Series) -> str:
    """Format the mean and its standard error, rounded to two significant digits of the error."""
    error = gaps.std() / math.sqrt(len(gaps))
    decimals = max(0, 1 - math.floor(math.log10(error)))
    return f"{gaps.mean():+.{decimals}f} ± {error:.{decimals}f}"


def summary(figures: pd.DataFrame) -> str:
    columns, peers = {}, [name for name in figures.columns if name.startswith(PEERS)]
    for case, (_, costs) in CASES.items():
        rows = figures[figures["data"] == case].drop(columns=["data", "seed"])
        best = str(rows[peers].mean().idxmin())
        cells = {str(name): costs.number(mean) for name, mean in rows.mean().items()}
        cells[best] = f"*{cells[best]}*"
        cells["Ours − the best peer"] = _mean_with_error(rows[OURS] - rows[best])
        cells["Ours ÷ the best peer"] = f"{rows[OURS].mean() / rows[best].mean():.3f}"
        columns[case] = cells
    names = {
        OURS: f"**`{OURS}`**",
        "never_abstain": "ours, automating all",
        "no_guard": "ours, with no guard",
    }
    names |= {"always_abstain": "reviewing all", "best_threshold": "ours, a plain threshold"}
    table = pd.DataFrame(columns).rename(index=names)
    return markdown_rows(["", *table.columns], table.reset_index().to_numpy().tolist())


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in _FILES:
        read_table(name)
    jobs = (joblib.delayed(measure)(folder, case, seed) for case in CASES for seed in range(SPLITS))
    figures = pd.DataFrame(joblib.Parallel(n_jobs=-1)(jobs)).round(6)
    figures.to_csv(FIGURES, index=False)
    RESULTS.write_text(with_tables(RESULTS, {"costs": summary(figures)}), encoding="utf-8")
    print(summary(figures))


if __name__ == "__main__":
    parser = ArgumentParser(prog="python -m benchmarks.costs", description=__doc__)
    parser.add_argument(
        "folder", type=Path, help="for the runs; empty it after changing the recipe"
    )
    raise SystemExit(exit_status(lambda: main(parser.parse_args().folder.resolve())))
