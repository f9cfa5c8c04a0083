"""A small made-up table with every kind of column, and a quick fit on it."""

from pathlib import Path

import numpy as np
import pandas as pd

CASES = Path(__file__).with_name("cases")  # made-up files of which each was once misread
QUICK = (
    "--trainer.max_epochs 3 --data.folds 2 --model.trees 5 "
    "--model.boosting 0 --model.linear false --model.kernel false --model.discriminant false "
    "--model.backbone.hidden [16] --lr_scheduler.max_lr 0.03"
)
ALL_MEMBERS = (
    "--model.boosting 30 --model.linear true --model.kernel true --model.discriminant true"
)


def customers(rows=400, seed=0):
    random = np.random.default_rng(seed)
    amount = random.lognormal(7, 1, rows).round(2)
    region = random.choice(["Zürich", "NA", "São Paulo"], rows)
    signal = np.log(amount) - 7 + (region == "NA") + 0.3 * random.normal(size=rows)
    days = pd.to_timedelta(random.integers(0, 700, rows), unit="D")
    return pd.DataFrame(
        {
            "id": [f"C{seed}-{number:05}" for number in range(rows)],
            "amount": amount,
            "age": pd.Series(random.integers(18, 80, rows), dtype=float).mask(days.days % 9 == 0),
            "region": region,
            "joined": pd.Timestamp("2023-01-01") + days,
            "firm": "same",
            "label": np.array(["007", "NA", "=risky"])[np.digitize(signal, [-0.3, 0.8])],
        }
    )


def fit_command(path="past.csv", more="", run="run"):
    data = f"--data.path {path} --data.target label --cost 0.15"
    return f"fit --config table {data} {QUICK} --run_dir {run} {more}"
