"""Training inside someone else's program, which it leaves as it found it."""

import logging
import os
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch.utilities.seed import isolate_rng

from abstain.messages import silence
from abstain.training.config.resolve import resolve
from abstain.training.fit import fit
from abstain.training.process import ignore_noise

_SEED_VARIABLES = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")


def fit_quietly(name: str, flags: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    quiet = {"wandb.enabled": False, "trainer.enable_progress_bar": False}
    with isolate_rng(), warnings.catch_warnings(), silence(), ExitStack() as undo:
        ignore_noise()
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        for logger in map(logging.getLogger, ("lightning.pytorch", "lightning.fabric")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        undo.callback(
            os.environ.update, {k: os.environ[k] for k in _SEED_VARIABLES if k in os.environ}
        )
        for variable in _SEED_VARIABLES:
            undo.callback(os.environ.pop, variable, None)
        result = fit(resolve(name, quiet | dict(flags)), folder)
    assert result, "only the other ranks of DDP have no result"
    return result
