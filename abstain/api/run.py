"""A finished run in Python: its result, its history, its saved outputs and its model."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from abstain.api.handed import HandedObjects
from abstain.config.imports import named_modules
from abstain.config.live import is_live, shown_name
from abstain.config.slots import BACKBONE, METHOD, short_name
from abstain.decisions.costs import Costs
from abstain.decisions.summary import reported_split
from abstain.decisions.thresholds import Thresholds
from abstain.deploy.output import decision_columns, typed_classes
from abstain.deploy.run_model import RunModel
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, caller_wording, warn
from abstain.runtime.process import importing_torch
from abstain.scoring.loading import open_model
from abstain.tables.hugging_face import arrow_table, is_dataset

Folder = str | os.PathLike[str]


class FinishedRun:
    """A finished run, as `fit` and `open_run` return it. You can pass it wherever a path is taken.

    Attributes:
        result: the content of result.json, with the metrics under "val" and "test".
        config: the complete config, with all defaults filled in.
        folder: the path of the run's folder.
    """

    def __init__(self, folder: Folder, objects: HandedObjects, trust: Collection[str]) -> None:
        self.given_folder = Path(folder)
        self.folder = Path(folder).absolute()
        self.objects = objects
        self.trust = trust
        with caller_wording():
            run = Run(self.folder)
            run.require_finished()
            self.result = run.result()
            self.config = run.config()

    @cached_property
    def history(self) -> pd.DataFrame:
        """A table with one row for each epoch, and the columns of metrics.csv."""
        frame = pd.DataFrame(Run(self.folder).metrics() or {"epoch": [], "stage": []}, dtype=float)
        return frame.astype({"epoch": int, "stage": int}).set_index("epoch")

    @cached_property
    def outputs(self) -> dict[str, pd.DataFrame]:
        """The saved outputs: one table under "val", and one under "test".

        Each row holds a sample's `target`, the columns of `predict`, and a column `logit_CLASS` for
        each class.
        """
        return {split: self._frame(split) for split in ("val", "test") if self.result[split]}

    @cached_property
    def model(self) -> RunModel:
        """The trained model, which decides by the run's own rule."""
        with opened(self, ()) as (run, trust):
            return open_model(run, False, trust)

    @property
    def certified_model(self) -> RunModel:
        """The trained model, which decides by the run's latest certificate."""
        with opened(self, ()) as (run, trust):
            return open_model(run, True, trust)

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        result, split = self.result, reported_split(self.result)
        costs = Costs.of(result)
        loss = f"{split} {costs.heading} {costs.with_unit(result[split]['abstention_loss'])}"
        return f"<run of {result['method']} on {result['data']}, {loss}, in {self.folder}>"

    def _frame(self, split: str) -> pd.DataFrame:
        sample = Run(self.folder).outputs(split)
        classes = self.result["classes"]
        names = typed_classes(classes)
        columns = {"target": names.array[sample.target]}
        columns |= decision_columns(Thresholds().decide(sample.predictions), names)
        if sample.expert is not None:
            columns["expert"] = names.array[sample.expert]
        for name, logits in zip(classes, sample.predictions.logits.T, strict=False):
            columns[f"logit_{name}"] = logits
        return pd.DataFrame(columns, index=pd.Index(sample.index, name="index"))


def open_run(
    folder: Folder, *, method: Any = None, backbone: Any = None, trust: Collection[str] = ()
) -> FinishedRun:
    """Open a finished run, and return it as `fit` does.

    The run's results and outputs need none of your code. Only its `model` needs the other
    arguments.

    Args:
        folder: the run's folder.
        method: if the run was trained with a live method, that object, class or function again.
            Pass it in the same form: an instance for an instance, and a function for a function.
        backbone: the same for a live backbone. It is copied, and the copy gets the run's weights.
        trust: the names of the modules with your own code that the run may import. Importing a
            module runs its code, so no others are imported.

    Example:
        >>> run = open_run("runs/mine", method=Mine(0.2))  # doctest: +SKIP
        >>> run.history["val_abstention_loss"].plot()  # doctest: +SKIP
    """
    trusted = as_list(trust)
    if method is None and backbone is None:
        return FinishedRun(folder, HandedObjects(), trusted)
    with caller_wording(), importing_torch():
        from abstain.api.objects import Objects, stored_name_of

    objects = Objects([folder])
    run = FinishedRun(folder, objects, trusted)
    stored_method = run.config["method"]
    stored_backbone = run.config.get("model", {}).get("backbone", stored_method)
    parts = (METHOD, stored_method, method), (BACKBONE, stored_backbone, backbone)
    with caller_wording():
        for slot, spec, given in parts:
            name = spec["class_path"]
            if given is None:
                continue
            argument = slot.key.removeprefix("model.")
            if is_live(name):
                if not objects.stand_in(slot, name, given):
                    warn(
                        f"this {argument}'s code or settings are not those of {shown_name(name)}, "
                        "so the model may decide differently. Pass what the run was trained with: "
                        "an instance for an instance, and a function for a function."
                    )
                continue
            home = getattr(given, "func", given).__module__
            if "." in name and not name.startswith(f"{home}."):
                raise InputError(
                    f"the run's {slot.key} is {name}. Pass that instead, or leave out {argument} "
                    "and name its module in trust."
                )
            if short_name(stored_name_of(slot, given) or "") != short_name(name):
                warn(f"the run's {argument} is {name}, so its model does not use the one given.")
            trusted += named_modules({"class_path": name})
    return run


@contextmanager
def opened(run: Folder, trust: Collection[str]) -> Iterator[tuple[Run, list[str]]]:
    """Yield a run and the modules that it may import, with any of its live objects handed in."""
    objects = run.objects if isinstance(run, FinishedRun) else HandedObjects()
    trusted = as_list(trust) + (list(run.trust) if isinstance(run, FinishedRun) else [])
    with caller_wording(), objects.handed_in():
        objects.warn_of_edits()
        yield Run(Path(run)), trusted


def as_file(run: Folder, data: Any) -> Any:
    """Save a Hugging Face Dataset as a table, and return its path. Return all else as it is."""
    if not is_dataset(data):
        return data
    with caller_wording():
        stored = Run(Path(run))
        stored.require_finished()
        if not stored.model_record().data.columns:
            raise InputError(
                "only a model of a table or of text can be tested on a new Dataset. For this "
                "model, train on a DatasetDict whose split 'test' holds those rows, and leave out "
                "data here."
            )
        from abstain.data.hugging_face.files import save_table

        return save_table(arrow_table(data), "dataset")


def as_list(given: Collection[str]) -> list[str]:
    """Return names as a list, also if the caller has given a single one."""
    return [given] if isinstance(given, str) else list(given)


def optional_path(given: Folder | None) -> Path | None:
    return Path(given) if given else None
