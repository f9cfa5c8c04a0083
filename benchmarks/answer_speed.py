"""The time to fit a chain on a large log, and that of one decision beside a run from scores."""

import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import abstain
from benchmarks import answer_sets
from benchmarks.answer_sets import AnswerSet

_ROWS = 10_000
_CANDIDATES = 10
_ROWS_FOR_DECIDING = 3000
_PAIRS = 200
HEADER = ["Work", "CPU time", "One row of a run from scores", "Ratio"]


def speed_rows(folder: Path) -> list[list[str]]:
    """Return the rows of the table. The runs are made anew in `folder`."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    return [_fitting(folder), *_deciding(folder)]


def _fitting(folder: Path) -> list[str]:
    data = answer_sets.right_wrong()
    models = dict(list(data.models.items())[-_CANDIDATES:])
    data = replace(data, table=data.table.sample(_ROWS, random_state=0))
    keys = {"data.models": models, "data.test_size": 0}
    seconds = _cpu_seconds(partial(_fit, "answers", data, keys, folder / "large"))
    work = f"Fitting on {_ROWS:,} rows of right_wrong, with {_CANDIDATES} candidates"
    return [work, f"{seconds:.1f} s", "", ""]


def _deciding(folder: Path) -> list[list[str]]:
    data = answer_sets.mmlu_pro()
    table = data.table.dropna(subset=["gpt41_answer", "gpt41_stated"])
    data = replace(data, table=table.sample(_ROWS_FOR_DECIDING, random_state=0))
    answer = {"data.answer": "gpt41_answer"}
    signals = data.models["gpt41"]["signals"]
    scores = _fit("scores", data, answer | {"data.confidence": "gpt41_stated"}, folder / "scores")
    single = _fit("answers", data, answer | {"data.signals": signals}, folder / "single")
    chain = _fit("answers", data, {"data.models": data.models}, folder / "chain")

    calls = chain.predict(data.table)["asked"].str.count(",") + 1
    row = data.table.loc[[calls.idxmax()]]
    chain_columns = [x for model in chain.scorer.models for x in model.reply_columns]
    cases = {
        "One decision, one model": (single, row[["gpt41_answer", *signals]]),
        f"One decision, through {calls.max()} models": (chain, row[chain_columns]),
    }
    baseline = partial(scores.predict, row[["gpt41_answer", "gpt41_stated"]])
    rows = []
    for work, (model, case) in cases.items():
        decide = partial(model.predict, case)
        seconds = np.array([[_cpu_seconds(decide), _cpu_seconds(baseline)] for _ in range(_PAIRS)])
        ratio = np.median(seconds[:, 0] / seconds[:, 1])
        medians = [f"{1000 * x:.1f} ms" for x in np.median(seconds, axis=0)]
        rows.append([work, *medians, f"{ratio:.2f}"])
    return rows


def _cpu_seconds(work: Callable[[], object]) -> float:
    """Return the time of this process alone, which other programs disturb less than the clock's."""
    start = time.process_time()
    work()
    return time.process_time() - start


def _fit(config: str, data: AnswerSet, keys: dict[str, Any], folder: Path) -> Any:
    path = folder.with_suffix(".parquet")
    data.table.to_parquet(path)
    costs = abstain.Costs(**data.costs("dear"))
    overrides = {"data.path": path} | data.keys | keys
    abstain.fit(config, costs=costs, run_dir=folder, overrides=overrides)
    return abstain.load(folder)
