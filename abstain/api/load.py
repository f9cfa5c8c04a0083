"""`abstain.load`, and `abstain export` as a function."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from abstain.api.run import Folder, opened, optional_path
from abstain.deploy.exported import ExportedModel
from abstain.runtime.errors import InputError, warn
from abstain.runtime.process import importing_torch
from abstain.scoring.loading import open_model


def load(run: Folder, certified: bool = False, trust: Collection[str] = ()) -> Any:
    """Load a trained model with its decision rule, ready to `predict`.

    Args:
        run: a finished run or its folder, or an ONNX file from `abstain export`. An ONNX file needs
            no torch, and decides by the rule with which it was exported.
        certified: decide by the run's latest certificate instead of its own rule.
        trust: the names of the modules with your own code that the run may import. Importing a
            module runs its code, so no others are imported.

    Example:
        >>> model = load("runs/biopsies")  # doctest: +SKIP
        >>> model.predict("new.csv")[["prediction", "abstain"]]  # doctest: +SKIP
    """
    with opened(run, trust) as (stored, trusted):
        if stored.folder.is_file():
            return open_exported(stored.folder, certified, trusted)
        return open_model(stored, certified, trusted)


def open_exported(path: Path, certified: bool, trust: Collection[str]) -> ExportedModel:
    model = ExportedModel(path)
    if certified and not model.is_certified:
        raise InputError(f"{path} has no certificate. Export the run with --certified.")
    if trust:
        warn("--trust has no effect on an ONNX file, which holds no code.")
    return model


def export(
    run: Folder,
    output: Folder | None = None,
    *,
    certified: bool = False,
    trust: Collection[str] = (),
) -> Path:
    """Write a run's model and decision rule as ONNX, as `abstain export` does, and return the path.

    Args:
        run: a run, or its folder. If the run was trained with live objects, pass what `fit` or
            `open_run` returned.
        output: the path of the new file. The default is in the run's export/ folder.
        certified: decide by the run's latest certificate instead of its own rule.
        trust: the names of the modules with your own code that the run may import. Importing a
            module runs its code, so no others are imported.

    Example:
        >>> export("runs/biopsies", "biopsies.onnx")  # doctest: +SKIP
    """
    with opened(run, trust) as (stored, trusted):
        stored.require_finished()
        if stored.model_record().scorer.kind == "answers":
            raise InputError(
                f"{stored.folder} is a run from answers, which has no ONNX form. Copy its folder: "
                "`abstain predict` and `abstain.load` need no torch for it."
            )
        with importing_torch():
            from abstain.exporting.onnx import export_run
        return export_run(stored, optional_path(output), certified, trusted)
