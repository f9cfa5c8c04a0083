"""`abstain.read_log`."""

from pathlib import Path

import pandas as pd

from abstain.api.run import Folder
from abstain.runtime.errors import InputError, caller_wording
from abstain.tables.delimited import Hints
from abstain.tables.files import TableFile
from abstain.tables.model_logs import ANSWER, IDS, SIGNALS, ReplyTable


def read_log(path: Folder, model: str | None = None) -> pd.DataFrame:
    """Read OpenAI's batch results, or a sample log of lm-evaluation-harness, as a table.

    Its index is the log's `custom_id` or `doc_id`, so `join` adds labels or another model's log.
    A command that is given such a file in the place of a table derives the same columns. The first
    five are its default signals:

    - `logprob`: the sum of the log-probabilities of the reply's tokens.
    - `mean_logprob` and `min_logprob`: their mean and their minimum.
    - `margin`: the smallest gap, over the reply's positions, between the probabilities of the two
      likeliest tokens.
    - `entropy`: the mean entropy of a position.
    - `answer` and `tokens`: the reply, and its length.

    The margin and the entropy need `top_logprobs`. They skip punctuation, and add up tokens that
    differ only in case or spacing. A request that has failed has no answer, and goes to review.

    A log of the harness must be from a multiple-choice task. Its `answer` is the number of the
    likeliest option, counted from 0, which the harness grades in `acc`. `logprob` is that option's,
    and `margin` and `entropy` are over the options. Of several filters, only the first is read.

    Args:
        path: the log, in JSON Lines.
        model: a name to put before each column, as in `mini_answer`. A request that has failed is
            then marked in `mini_failure`, so that a chain moves on.

    Example:
        >>> read_log("mini.jsonl", "mini").join(read_log("large.jsonl", "large"))  # doctest: +SKIP
    """
    with caller_wording():
        table = ReplyTable(TableFile(Path(path), [], Hints()))
        log = pd.concat(table.chunks())
        if not table.is_log:
            raise InputError(
                f"{path} holds neither OpenAI's batch results nor the samples of "
                "lm-evaluation-harness. Read other tables with pandas."
            )
    log = log.set_index(next(name for name in IDS if name in log))
    if model is None:
        return log
    has_failed = log[[ANSWER, *SIGNALS]].isna().all(axis=1)
    return log.assign(failure=has_failed.map({True: "no reply", False: None})).add_prefix(
        f"{model}_"
    )
