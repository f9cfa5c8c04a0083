"""Imported by the fork server, so that each job starts with all that is slow to load."""

import wandb  # noqa: F401

import abstain.sweeps.worker  # noqa: F401
from abstain.training.config.resolve import resolve

resolve("vehicle", {})  # reads the usual signatures, and makes torch load its optimisers
