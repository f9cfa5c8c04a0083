"""Opening a model. What it imports depends on whether that is a run folder or an ONNX file."""

import os
from collections.abc import Collection
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from abstain.deploy.predictor import Predictor
from abstain.deploy.served import ServedModel
from abstain.runtime.errors import InputError, for_python, reworded, warn


def load(run: str | os.PathLike[str], certified: bool = False, trust: Collection[str] = ()) -> Any:
    """Load the model of a finished run, or an exported one, with its decision rule.

    Args:
        run: the folder that `abstain fit` made; or a file from `abstain export`, which needs no
            torch, and has the rule that it was exported with.
        certified: decide by the run's latest certificate, not by its own rule.
        trust: the modules of the run's own code that may be imported. No others are.

    Example:
        >>> model = load("runs/biopsies")  # doctest: +SKIP
        >>> model.predict("new.csv")[["prediction", "abstain"]]  # doctest: +SKIP
    """
    with reworded(for_python):
        return open_predictor(Path(run), certified, [trust] if isinstance(trust, str) else trust)


def open_predictor(path: Path, certified: bool, trust: Collection[str]) -> Predictor:
    if path.is_file():
        if certified and not (served := ServedModel(path)).is_certified:
            raise InputError(f"{path} has no certificate. Export the run with --certified.")
        if trust:
            warn("--trust has no effect on an ONNX file, which holds no code.")
        return served if certified else ServedModel(path)

    if not find_spec("torch"):
        raise InputError(
            f"{path} is no ONNX file, and a run needs torch. Export it, or install that."
        )

    from abstain.deploy.trained import open_model
    from abstain.runs.run import Run

    return open_model(Run(path), certified, trust)
