"""Imported by the fork server, so that each worker starts with the slow imports already done."""

import os

from abstain.runtime.process import expect_imports
from abstain.sweeps.executors.forkserver import ending_with_sweep

with ending_with_sweep():
    expect_imports()
    import abstain.sweeps.worker  # noqa: F401
    from abstain.training.parts import load_config

    load_config("vehicle", {})  # caches common signatures, and loads torch's optimizers
    if os.environ.get("WANDB_MODE") != "disabled":
        import wandb  # noqa: F401
