"""Fitting the estimator's model on a table in memory. Nothing is written to disk."""

from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from abstain.config import Config
from abstain.config.scores import resolve_scores
from abstain.deploy.fit_scores import calibrate, read_table, scores_record
from abstain.deploy.run_model import RunModel
from abstain.deploy.scorers import RunScorer
from abstain.runs.writer import MemoryWriter, RunContents
from abstain.runtime.process import importing_torch, isolated
from abstain.tables.delimited import Hints
from abstain.tables.files import FrameTable

_NAME = "X"  # what messages and the saved config call the table
_QUIET = {"wandb.enabled": False, "trainer.enable_progress_bar": False}


class Fitted(NamedTuple):
    """A model, its metrics on held-out rows, and the files that its run folder would have."""

    model: RunModel
    metrics: dict[str, Any]
    files: MemoryWriter


def fit_rule(table: pd.DataFrame, flags: dict[str, Any]) -> Fitted:
    """Calibrate the scores in a table, as `--config scores` does."""
    config = _named(resolve_scores("scores", {"data.path": _NAME} | flags))
    scores = read_table(config, _as_table(table))
    scorer, contents = calibrate(config, scores)
    # The estimator may have learnt from these rows, so no certificate may count their labels.
    val = contents.outputs["val"].with_predictions(uncalibrated=None)
    contents = replace(contents, outputs={"val": val})
    files = MemoryWriter()
    files.start(config, scores_record(scores), scores.split())
    files.finish(contents)
    return _fitted(scorer, contents, files)


def fit_recipe(table: pd.DataFrame, flags: dict[str, Any]) -> Fitted:
    """Train on a table, as `--config table` does."""
    with importing_torch():
        from abstain.scoring.scorer import TorchScorer
        from abstain.training.commands import command_of
        from abstain.training.fit import fit_in_memory
        from abstain.training.parts import load_config

    flags = {"data.path": _NAME} | flags
    with isolated():
        config = _named(load_config("table", _QUIET | flags))
        module, contents, files = fit_in_memory(
            config, _as_table(table), command_of("table", flags)
        )
        return _fitted(TorchScorer(module), contents, files)


def _named(config: Config) -> Config:
    """Undo the resolving of the table's name to an absolute path."""
    config["data"]["init_args"]["path"] = _NAME
    return config


def _as_table(table: pd.DataFrame) -> FrameTable:
    return FrameTable(table.set_axis(pd.RangeIndex(1, len(table) + 1)), _NAME, Hints())


def _fitted(scorer: RunScorer, contents: RunContents, files: MemoryWriter) -> Fitted:
    validation = partial(dict(contents.outputs).__getitem__, "val")
    histograms = partial(copy, contents.reference)  # unlike a lambda, it can be pickled
    model = RunModel(contents.model, scorer, contents.policy, None, validation, histograms)
    return Fitted(model, contents.result["val"], files)
