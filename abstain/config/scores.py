"""The config of a run from scores, which fits a decision rule to another model's outputs."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from pathlib import Path
from typing import Any

from abstain.config import Config
from abstain.config.answers import AnswersData, with_models_read
from abstain.config.arguments import signature_of
from abstain.config.costs import cost_keys
from abstain.config.layers import find_config, flag_layer, merge, read_layers
from abstain.config.sections import General
from abstain.config.slots import ANSWERS, UNTRAINED
from abstain.config.table_keys import TableKeys
from abstain.runtime.errors import InputError, require


@dataclass(frozen=True)
class ScoresData(TableKeys):
    """A table of another model's scores, on labelled rows that it was not trained or tuned on.

    Give either `scores`, or both `answer` and `confidence`. Log-probabilities may take the place of
    probabilities or of the confidence. They are recognised by their sign.

    A row has no usable score if its cells are empty, hold a message such as `timeout`, hold −1 as a
    probability or a confidence, are 0 for every class, or are far out of range. Such a row goes to
    review, and the calibration leaves it out. If more than one row and over 5% of the rows are far
    out of range, the table is refused, as it is probably on another scale. Values that are at most
    0.01 below their range, or 1% above it, count as its end. Infinite logits, and −9999 as a
    log-probability, count as the surest finite ones.

    Args:
        path: a CSV, TSV, JSON Lines, Parquet or xlsx file.
        target: the column of true classes.
        scores: the prefix of the score columns, as `p_` is for `p_good` and `p_bad`. Or their
            names, in a list or with commas between them. With two classes, one column is enough.
            Each row's probabilities must sum to 1, unless only its top few classes are filled in.
            The other classes then share the probability that is left.
        logits: whether the score columns hold logits instead of probabilities. If only the top few
            classes are filled in, there must be at least two.
        positive: the class that a single score column refers to. It is not needed if the column's
            name ends in the class, or if the classes are 0 and 1, or no and yes.
        answer: the column of the model's answers. An answer that is not a class goes to review.
        confidence: the column of the model's confidence in its answer. Its scale is taken to run
            from 0 to 1, 5, 10 or 100, whichever is the smallest that holds 95% of the rows.
        unlabelled: a table with at least 100 more rows of the model's scores, which need no labels.
            `certify` uses them to choose the thresholds that it tests.
        test_size: the share of the rows to hold out for testing. The others calibrate the scores.
            With 0, all rows calibrate, and the reported figures are out-of-fold.
        group_column: rows with the same value in this column stay on one side of the split.
        time_column: a column of dates or numbers. The latest rows become the test split.
        encoding: the file's text encoding, such as cp1250. It is needed only if the file is neither
            Unicode nor Windows-1252.
        sheet: the sheet of an xlsx file. By default it is the first that has the target column.
        decimal: the decimal mark, `.` or `,`. It is needed only if no cell shows whether 1,234 is a
            fraction or in the thousands.
        date_order: `dmy`, `mdy` or `ymd`. It is needed only if no cell shows how to read a date
            such as 01/02/2024.
    """

    path: str
    target: str
    scores: str | list[str] | None = None
    logits: bool = False
    positive: str | None = None
    answer: str | None = None
    confidence: str | None = None
    unlabelled: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        by_answer = bool(self.answer and self.confidence)
        if bool(self.scores) == by_answer or bool(self.answer) != bool(self.confidence):
            raise InputError(
                "name the model's columns: either --data.scores PREFIX or A,B,C, or both "
                "--data.answer and --data.confidence."
            )
        if by_answer and (self.logits or self.positive):
            raise InputError("--data.logits and --data.positive are for --data.scores.")


def is_scores_config(name: str, flags: Mapping[str, Any]) -> bool:
    """Return whether a config is of a run from scores or answers, after any `data` flag."""
    data_flags = {key: flags[key] for key in ("data", "data.class_path") if key in flags}
    if not all(isinstance(value, str | dict) for value in data_flags.values()):
        return False  # a DataModule or a Dataset
    layers = [*read_layers(find_config(name)).values(), flag_layer(data_flags)]
    data = merge({"class_path": ""}, reduce(merge, layers, Config()).get("data") or {})
    return isinstance(data, dict) and data["class_path"] in UNTRAINED


def resolve_scores(name: str, flags: Mapping[str, Any]) -> Config:
    """Return the checked config of a run from scores or from answers."""
    layers = [*read_layers(find_config(name)).values(), flag_layer(flags)]
    merged = reduce(merge, layers, Config())
    data = merge({"class_path": ""}, merged.pop("data"))
    require(isinstance(data, dict), "data", "keys such as data.path", data)
    kind = data.pop("class_path")
    config = cost_keys(layers, merged)
    seed = merged.pop("seed", 0)
    if merged.get("method") == {"class_path": kind}:  # a saved config has this key
        del merged["method"]
    if merged.get("wandb") in ({"enabled": False}, {"enabled": "false"}):  # W&B is always off
        del merged["wandb"]
    others = [key for key, value in merged.items() if value is not None]
    if others:
        raise InputError(
            f"{others[0]} has no part in a run from {kind}, which trains nothing. It takes only "
            "cost or costs, seed and data.*."
        )
    general = signature_of(General, "").check({"cost": config["cost"], "seed": seed})
    General(**general).require_cost(config)
    cost = general["cost"]
    require(cost is None or 0 < cost < 1, "cost", "above 0 and below 1, a mistake's cost", cost)
    data_class = AnswersData if kind == ANSWERS else ScoresData
    data = signature_of(data_class, "data").check(data)
    data_class(**data)  # runs the checks in `__post_init__`
    if kind == ANSWERS:
        data = with_models_read(data)
    for key in filter(data.get, ("path", "unlabelled", "labels")):
        data[key] = str(Path(data[key]).expanduser().absolute())
    return config | {
        "cost": cost,
        "seed": general["seed"],
        "method": {"class_path": kind, "init_args": {}},
        "data": {"class_path": kind, "init_args": data},
    }
