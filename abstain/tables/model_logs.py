"""Reading OpenAI's batch results and the sample logs of lm-evaluation-harness as plain tables.

Each line becomes an id, an `answer`, and signals that are derived from its log-probabilities.
`abstain.read_log` describes them.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from abstain.decisions.predictions import softmax
from abstain.runtime.errors import InputError, warn
from abstain.tables.files import FrameTable, TableFile
from abstain.tables.nested import is_nested

ANSWER = "answer"
SIGNALS = ("logprob", "mean_logprob", "min_logprob", "margin", "entropy")
IDS = ("custom_id", "doc_id")
_BATCH_FIELDS = {"custom_id", "response"}
_HARNESS_FIELDS = {"doc_id", "filtered_resps"}
_LEAST_LOGPROB = -100.0  # takes the place of −∞, and of the −9999 for a token outside the top 20


class ReplyTable:
    """A table of replies. If it is a model's own log, its chunks have the derived columns."""

    def __init__(self, table: TableFile | FrameTable) -> None:
        self.table = table
        self.name = table.name
        self.is_log = False  # known once a chunk has been read
        self._filter: str | None = None

    @property
    def semicolons(self) -> bool:
        return self.table.semicolons

    def chunks(self) -> Iterator[pd.DataFrame]:
        for chunk in self.table.chunks():
            fields = set(chunk.columns)
            if fields >= _BATCH_FIELDS and _holds_objects(chunk["response"]):
                yield self._derived(chunk, "response", _from_response, 'with "logprobs": true')
            elif fields >= _HARNESS_FIELDS and _holds_objects(chunk["filtered_resps"]):
                questions = self._of_first_filter(chunk)
                yield self._derived(
                    questions, "filtered_resps", _from_options, "as multiple choice"
                )
            else:
                yield chunk

    def _derived(self, chunk: pd.DataFrame, field: str, derive: Any, remedy: str) -> pd.DataFrame:
        self.is_log = True
        records = []
        for line, cell in chunk[field].items():
            try:
                records.append(derive(cell))
            except (LookupError, TypeError, ValueError, AttributeError):
                raise InputError(
                    f"in line {line} of {self.name}, {field!r} is not as its program writes it. "
                    "Fix or remove that line."
                ) from None
        derived = pd.DataFrame(records, chunk.index)
        if ANSWER in derived and "logprob" not in derived:
            raise InputError(
                f"{self.name} has no log-probabilities; see line "
                f"{derived[ANSWER].dropna().index[0]}. Run the model again {remedy}."
            )
        derived = derived.reindex(columns=[ANSWER, *SIGNALS, "tokens"])
        plain = [name for name, cells in chunk.items() if not is_nested(cells)]
        kept = chunk[plain].drop(columns=[field, *derived.columns], errors="ignore")
        return pd.concat([kept, derived], axis=1)

    def _of_first_filter(self, chunk: pd.DataFrame) -> pd.DataFrame:
        """Keep one line for each question. The harness writes one for each of a task's filters."""
        if "filter" not in chunk or not len(chunk):
            return chunk
        filters = chunk["filter"].astype(str)
        self._filter = self._filter or filters.iloc[0]
        if (filters != self._filter).any():
            warn(f"{self.name} has several filters, and only {self._filter!r} is read.")
        return chunk[filters == self._filter]


def _holds_objects(cells: pd.Series) -> bool:
    """Return whether a column is not plain text, as one of a user's own with its name would be."""
    return is_nested(cells) or bool(cells.isna().all())


def _from_response(response: Any) -> dict[str, Any]:
    """Return the answer and the signals of one batch result, or nothing if the request failed."""
    choices = (response.get("body") or {}).get("choices") if isinstance(response, dict) else None
    if not choices or not choices[0]["message"].get("content"):
        return {}
    fields = {ANSWER: choices[0]["message"]["content"].strip()}
    tokens = (choices[0].get("logprobs") or {}).get("content")
    if not tokens:
        return fields
    logprobs = [_logprob(token["logprob"]) for token in tokens]
    fields |= {
        "logprob": sum(logprobs),
        "mean_logprob": sum(logprobs) / len(logprobs),
        "min_logprob": min(logprobs),
        "tokens": len(logprobs),
    }
    # Punctuation around an answer says nothing of how sure the model is.
    words = [token for token in tokens if any(map(str.isalnum, token["token"]))] or tokens
    rivals = [_merged(token["top_logprobs"]) for token in words if token.get("top_logprobs")]
    if rivals:
        fields["margin"] = min(map(_margin, rivals))
        fields["entropy"] = sum(map(_entropy, rivals)) / len(rivals)
    return fields


def _from_options(options: Any) -> dict[str, Any]:
    """Return the number of the likeliest option, and signals. A generated text has no signals."""
    if isinstance(options[0], str):
        return {ANSWER: options[0]}
    log_likelihoods = np.array([float(option[0]) for option in options])
    log_likelihoods = log_likelihoods.clip(min=np.finfo(np.float32).min)
    probabilities = softmax(log_likelihoods).tolist()
    return {
        ANSWER: str(log_likelihoods.argmax()),
        "logprob": log_likelihoods.max(),
        "margin": _margin(probabilities),
        "entropy": _entropy(probabilities),
    }


def _logprob(value: Any) -> float:
    return _LEAST_LOGPROB if value is None else max(float(value), _LEAST_LOGPROB)


def _merged(top_logprobs: Sequence[dict[str, Any]]) -> list[float]:
    """Return the probabilities of a position's tokens, adding up those such as "Yes" and " yes"."""
    totals: dict[str, float] = {}
    for rival in top_logprobs:
        word = rival["token"].strip().casefold()
        totals[word] = totals.get(word, 0) + math.exp(min(0, _logprob(rival["logprob"])))
    return list(totals.values())


def _margin(probabilities: Sequence[float]) -> float:
    first, second, *_ = sorted([*probabilities, 0], reverse=True)
    return first - second


def _entropy(probabilities: Sequence[float]) -> float:
    """Return the entropy in nats. What the listed probabilities leave counts as one more."""
    shares = [*probabilities, 1 - sum(probabilities)]
    return -sum(share * math.log(share) for share in shares if share > 0)
