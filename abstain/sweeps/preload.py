"""Imported by the fork server, so that each job starts with all that is slow to load."""

from abstain.training.process import expect_imports


def _load() -> None:
    expect_imports()
    import abstain.sweeps.worker  # noqa: F401
    from abstain.training.config.resolve import resolve

    resolve("vehicle", {})  # reads the usual signatures, and makes torch load its optimisers
    import wandb  # noqa: F401


_load()
