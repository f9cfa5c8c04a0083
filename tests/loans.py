"""Real loans, their costs, and what a list of decisions costs by hand."""

import io
from pathlib import Path

import numpy as np
import pandas as pd

LOANS = pd.read_csv(Path(__file__).parents[1] / "examples/german_credit.csv")
COSTS = """
unit: DM
review: 100
mistakes:
- {truth: bad, answer: good, cost: {column: amount, times: 0.5}}
- {truth: good, answer: bad, cost: {column: amount, times: 0.1, plus: 20}}
"""


def save():
    Path("costs.yaml").write_text(COSTS)
    LOANS.to_csv("loans.csv", index=False)


def by_hand(rows, prediction):
    said = np.asarray(pd.Series(prediction).fillna(""))
    wrong = np.where(rows["class"] == "bad", 0.5 * rows["amount"], 0.1 * rows["amount"] + 20)
    return np.where(said == "", 100, np.where(said == rows["class"], 0, wrong)).mean()


def frame_of(outcome):
    return pd.read_csv(io.StringIO(outcome.ok().out))
