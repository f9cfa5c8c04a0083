"""The data sets of the benchmark on answers, with their prices, which were fixed beforehand."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

# In USD for a call. Those of MMLU-Pro are list prices, and all others are assumptions.
_MMLU_PRO = {
    "gpt41_nano": 0.000104,
    "gpt41_mini": 0.000391,
    "gpt41": 0.001624,
    "gpt4o_mini": 0.000134,
    "deepseek_v3": 0.000293,
    "claude37_sonnet": 0.003264,
}
_NQ_OPEN = {"llama2_7b": 0.0001, "llama2_7b_chat": 0.0001, "gpt35": 0.0005}
# An open model costs 0.00001 for each billion parameters. The Llama 3 models lack a whole task.
_RIGHT_WRONG = {
    "falcon_7b": 0.00007,
    "falcon_40b": 0.0004,
    "llama2_7b": 0.00007,
    "llama2_13b": 0.00013,
    "llama2_70b": 0.0007,
    "mistral_7b": 0.00007,
    "mixtral_8x7b": 0.00047,
    "solar_10b": 0.0001,
    "yi_6b": 0.00006,
    "yi_34b": 0.00034,
    "gpt35": 0.0005,
    "gpt4_turbo": 0.003,
}
_HALUEVAL = {
    "llama31_8b": 0.0001,
    "llama31_70b": 0.0005,
    "claude3_haiku": 0.0002,
    "claude37_sonnet": 0.002,
    "claude4_sonnet": 0.002,
    "deepseek_v3": 0.0002,
    "deepseek_r1": 0.001,
    "gemini25_flash": 0.0003,
    "gemini25_pro": 0.002,
    "gpt4o": 0.0015,
    "o3": 0.003,
}
_NQ_SIGNALS = [
    "logprob",
    "mean_logprob",
    "tokens",
    "agreement",
    "meanings",
    "semantic_entropy",
    "stated",
]
MISTAKES = {"dear": 5.0, "cheap": 0.05}  # in USD, by the kind of review


@dataclass(frozen=True)
class AnswerSet:
    """A table of replies.

    Args:
        models: the content of a models file.
        keys: further keys of the config.
        review_share: the price of a review over that of a mistake.
        labels: the numbers of labelled rows to try.
    """

    table: pd.DataFrame
    models: dict[str, dict[str, Any]]
    keys: dict[str, str]
    review_share: float
    labels: tuple[int, ...]

    def costs(self, reviews: str) -> dict[str, Any]:
        mistake = MISTAKES[reviews]
        return {"mistake": mistake, "review": round(mistake * self.review_share, 6), "unit": "USD"}


def mmlu_pro() -> AnswerSet:
    table = _read("mmlu_pro")
    models = _models(table, _MMLU_PRO, ["stated", "token_prob", "tokens"], answer="answer")
    return AnswerSet(table, models, {"data.target": "truth"}, 0.2, (300, 3000))


def nq_open(signals: list[str] = _NQ_SIGNALS) -> AnswerSet:
    table = _read("nq_open")
    return AnswerSet(
        table, _models(table, _NQ_OPEN, signals, correct="right"), {}, 0.4, (300, 3000)
    )


def nq_open_unstated() -> AnswerSet:
    """The same without GPT-3.5's stated confidence, which is worse than chance."""
    return nq_open([signal for signal in _NQ_SIGNALS if signal != "stated"])


def right_wrong() -> AnswerSet:
    table = _read("right_wrong")
    models = _models(table, _RIGHT_WRONG, ["confidence"], correct="right")
    return AnswerSet(table, models, {}, 0.2, (300, 3000))


def halueval() -> AnswerSet:
    table = _read("halueval")
    models = _models(table, _HALUEVAL, ["chars"])
    for name, model in models.items():
        model["probabilities"] = {"no": None, "yes": f"{name}_p_yes"}
        table[f"{name}_failure"] = table[f"{name}_p_yes"].isna().map({True: "none", False: ""})
    keys = {"data.target": "truth", "data.group_column": "group"}
    return AnswerSet(table, models, keys, 0.2, (300, 1000))


def _read(name: str) -> pd.DataFrame:
    return pd.read_csv(Path(os.environ["ABSTAIN_DATA"]) / name / f"{name}.csv.gz")


def _models(
    table: pd.DataFrame, prices: dict[str, float], signals: list[str], **endings: str
) -> dict[str, dict[str, Any]]:
    return {
        name: {
            "signals": [f"{name}_{signal}" for signal in signals if f"{name}_{signal}" in table],
            "price": price,
            **{key: f"{name}_{ending}" for key, ending in endings.items()},
        }
        for name, price in prices.items()
    }
