"""Made-up replies of three models, and the run that several tests share."""

import numpy as np
import pandas as pd
from scipy.special import expit

import abstain

SKILLS = {"mini": 0.5, "mid": 1.2, "large": 2.5}
MODELS = {
    "mini": {"answer": "mini_answer", "signals": ["mini_sure"], "price": 0.001},
    "mid": {"answer": "mid_answer", "signals": ["mid_sure"], "price": 0.004},
    "large": {"answer": "large_answer", "signals": ["large_sure"], "price": {"column": "usd"}},
}
COSTS = {"review": 0.2, "mistake": 1, "unit": "USD"}


def replies(rows, seed):
    """Harder questions go wrong more often, and each model has a noisy sense of its own chance."""
    random = np.random.default_rng(seed)
    truth = random.integers(1000, size=rows)
    table = pd.DataFrame({"id": np.arange(rows), "truth": [f"city {x}" for x in truth]})
    ease = random.normal(size=rows)
    for name, skill in SKILLS.items():
        logit = skill + ease + random.normal(size=rows)
        right = random.random(rows) < expit(logit)
        answers = np.where(right, truth, truth + random.integers(1, 5, rows))
        table[f"{name}_answer"] = [f"City {x}" for x in answers]
        table[f"{name}_sure"] = (logit + random.normal(size=rows) / 2).round(5)
        table[f"{name}_right"] = np.where(right, "yes", "no")
    return table.assign(usd=random.uniform(0.01, 0.03, rows).round(4))


def fit_chain(folder, table, models=MODELS, **keys):
    table.to_csv(folder / "log.csv", index=False)
    keys = {"path": folder / "log.csv", "models": models, "target": "truth"} | keys
    overrides = {f"data.{key}": value for key, value in keys.items()}
    abstain.fit(
        "answers", costs=abstain.Costs(**COSTS), run_dir=folder / "run", overrides=overrides
    )
    return folder / "run"


def columns_of(name):
    return [f"{name}_answer", f"{name}_sure", *["usd"] * (name == "large")]


def functions(table, calls):
    """A function for each model that looks its reply up, and notes the call in `calls`."""
    records = table.set_index("id").to_dict("index")

    def function_of(name):
        def ask(case):
            calls.append((case["id"], name))
            return records[case["id"]]

        return ask

    return {name: function_of(name) for name in SKILLS}
