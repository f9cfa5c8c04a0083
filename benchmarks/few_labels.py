"""How much another model may answer under a certificate, with few labels, beside MAPIE."""

import tempfile
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit
from threadpoolctl import threadpool_limits

import abstain
from abstain.data.public.uci_files import locate
from abstain.reports.tables.plain import markdown_rows
from abstain.runtime.messages import silence
from reproduce.pages import RESULTS, with_tables

DRAWS = 200
MAX_ERROR = 0.02
CONFIDENCE = 0.9
LABELS = (200, 500, 1000, 2000)
_UNLABELLED = 5000

# A method takes labelled rows, unlabelled ones and the population, and answers the population.
Method = Callable[[pd.DataFrame, pd.DataFrame, pd.DataFrame], pd.Series]


class Outcome(NamedTuple):
    """The mean coverage, where no certificate counts as 0, and the share of broken certificates."""

    coverage: float
    broken: float


def gaussian() -> pd.DataFrame:
    """Return a calibrated model's scores for two classes, three standard deviations apart."""
    random = np.random.default_rng(0)
    is_yes = random.random(20_000) < 0.5
    yes = expit(3 * random.normal(3 * (is_yes - 0.5)))
    return pd.DataFrame({"p_no": 1 - yes, "p_yes": yes, "label": np.where(is_yes, "yes", "no")})


def satimage() -> pd.DataFrame:
    """Return a random forest's out-of-fold scores."""
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.model_selection import StratifiedKFold, cross_val_predict

    table = pd.read_csv(locate("satimage", timeout=1).path)
    labels = "c" + table.pop("class").astype(str)
    folds = StratifiedKFold(shuffle=True, random_state=0)
    forest = RandomForestClassifier(random_state=0)
    scores = cross_val_predict(forest, table, labels, cv=folds, method="predict_proba")
    return pd.DataFrame(scores, columns="p_" + np.unique(labels)).assign(label=labels)


def ours(labelled: pd.DataFrame, unlabelled: pd.DataFrame, population: pd.DataFrame) -> pd.Series:
    with tempfile.TemporaryDirectory() as folder, chdir(folder), silence():
        labelled.to_parquet("labelled.parquet")
        unlabelled.to_parquet("unlabelled.parquet")
        data = {"path": "labelled.parquet", "target": "label", "scores": "p_"}
        data["unlabelled"] = "unlabelled.parquet"
        run = abstain.fit("scores", cost=0.1, overrides={f"data.{x}": data[x] for x in data})
        if not abstain.certify(run, max_error=MAX_ERROR, confidence=CONFIDENCE, to_limit=True):
            return pd.Series(None, population.index)
        answers: pd.Series = abstain.load(run, certified=True).predict(population)["prediction"]
        return answers


def mapie(labelled: pd.DataFrame, _: pd.DataFrame, population: pd.DataFrame) -> pd.Series:
    """Control the precision of "this answer is right", with MAPIE's default grid and test."""
    from mapie.risk_control import BinaryClassificationController, precision

    def answers(table: pd.DataFrame) -> pd.Series:
        return table.filter(like="p_").idxmax(axis=1).astype(str).str.removeprefix("p_")

    def chances(table: pd.DataFrame) -> np.ndarray:
        top = table.filter(like="p_").max(axis=1)
        return np.column_stack([1 - top, top])

    controller = BinaryClassificationController(chances, precision, 1 - MAX_ERROR, CONFIDENCE)
    controller.calibrate(labelled, (answers(labelled) == labelled["label"]).to_numpy(int))
    threshold = min(np.ravel(controller.valid_predict_params), default=np.inf)
    return answers(population).where(chances(population)[:, 1] >= threshold)


def simulate(method: Method, population: pd.DataFrame, labels: int, draws: int = DRAWS) -> Outcome:
    random = np.random.default_rng(0)
    scores = population.columns.drop("label")
    coverages = []
    broken = []
    for _ in range(draws):
        rows = population.sample(labels + _UNLABELLED, replace=True, random_state=random)
        # Rows that are drawn twice stand for different cases, so they must not pass for copies.
        rows[scores] *= 1 - 1e-6 * random.random((len(rows), len(scores)))
        rows = rows.reset_index(drop=True)
        with warnings.catch_warnings(action="ignore"):
            answers = method(rows[:labels], rows.loc[labels:, scores], population)
        answered = answers.notna()
        coverages.append(answered.mean())
        broken.append(
            (answers[answered] != population["label"][answered]).sum() > MAX_ERROR * answered.sum()
        )
    return Outcome(float(np.mean(coverages)), float(np.mean(broken)))


def main() -> None:
    populations = {"Gaussian scores": gaussian(), "satimage": satimage()}
    methods = {"abstain": ours, "MAPIE": mapie}
    with ProcessPoolExecutor(initializer=threadpool_limits, initargs=(1,)) as pool:
        outcomes = {
            f"{data}, {method}": [
                pool.submit(simulate, methods[method], populations[data], x) for x in LABELS
            ]
            for data, method in product(populations, methods)
        }
    rows = [
        [name, *(f"{100 * x.result().coverage:.0f} ({100 * x.result().broken:.1f})" for x in cells)]
        for name, cells in outcomes.items()
    ]
    table = markdown_rows(["Coverage (broken), in %", *(f"{x:,} labels" for x in LABELS)], rows)
    RESULTS.write_text(with_tables(RESULTS, {"few_labels": table}), encoding="utf-8")
    print(table)


if __name__ == "__main__":
    main()
