"""A finished run in Python: its result, its history, its saved outputs and its model."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from abstain.api.objects import Objects
from abstain.config.imports import named_modules
from abstain.config.live import is_live, shown_name
from abstain.config.slots import BACKBONE, METHOD
from abstain.decisions.costs import Costs
from abstain.deploy.output import OUTPUT_COLUMNS, decision_columns, typed_classes
from abstain.deploy.trained import TrainedModel, open_model
from abstain.losses.rule import best_guess
from abstain.metrics.summary import reported_split
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, for_python, reworded, warn

Folder = str | os.PathLike[str]


class FinishedRun:
    """A run folder, read as it is asked for. It can stand wherever a path can."""

    def __init__(self, folder: Folder, objects: Objects, trust: Collection[str]) -> None:
        self.folder, self.objects, self.trust = Path(folder).absolute(), objects, trust
        with self.opened() as (run, _):
            run.require_finished()
            self.result, self.config = run.result(), run.config()

    @cached_property
    def history(self) -> pd.DataFrame:
        """A row an epoch, with the columns of metrics.csv."""
        frame = pd.DataFrame(Run(self.folder).metrics() or {"epoch": [], "stage": []}, dtype=float)
        return frame.astype({"epoch": int, "stage": int}).set_index("epoch")

    @cached_property
    def outputs(self) -> dict[str, pd.DataFrame]:
        """For "val" and "test", a row a sample: its target, the decision and the logits."""
        return {split: self._frame(split) for split in ("val", "test") if self.result[split]}

    @cached_property
    def model(self) -> TrainedModel:
        with self.opened() as (run, trust):
            return open_model(run, False, trust)

    @property
    def certified_model(self) -> TrainedModel:
        """The model, deciding by the latest certificate."""
        with self.opened() as (run, trust):
            return open_model(run, True, trust)

    @contextmanager
    def opened(self) -> Iterator[tuple[Run, Collection[str]]]:
        """Yield the folder's reader and the trusted modules, with the live objects handed in."""
        with reworded(for_python), self.objects.handed_in():
            yield Run(self.folder), self.trust

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        result, split = self.result, reported_split(self.result)
        costs = Costs.of(result)
        loss = f"{split} {costs.heading} {costs.with_unit(result[split]['abstention_loss'])}"
        return f"<run of {result['method']} on {result['data']}, {loss}, in {self.folder}>"

    def _frame(self, split: str) -> pd.DataFrame:
        outputs, classes = Run(self.folder).outputs(split), self.result["classes"]
        names = typed_classes(classes)
        decision, guess = outputs.decision(), best_guess(outputs.scores)
        values = decision.prediction, decision.abstain, outputs.acceptance.double(), guess
        decided = {key: each.numpy() for key, each in zip(OUTPUT_COLUMNS, values, strict=True)}
        columns = {
            "target": names.array[outputs.target.numpy()],
            **decision_columns(decided, names),
            **({} if outputs.expert is None else {"expert": names.array[outputs.expert.numpy()]}),
            **{f"logit_{c}": x for c, x in zip(classes, outputs.scores.numpy().T, strict=False)},
        }
        return pd.DataFrame(columns, index=pd.Index(outputs.index.numpy(), name="index"))


def open_run(
    folder: Folder, *, method: Any = None, backbone: Any = None, trust: Collection[str] = ()
) -> FinishedRun:
    """Open a finished run, as `fit` returns it. Only its `model` needs any code of the user's.

    Args:
        folder: the run's folder.
        method: for the model of a run whose method was live: that object, class or function again.
        backbone: likewise. It is copied, and the copy gets the run's weights.
        trust: the modules of the run's own code that may be imported. No others are.

    Example:
        >>> run = open_run("runs/mine", method=Mine(0.2))  # doctest: +SKIP
        >>> run.history["val_abstention_loss"].plot()  # doctest: +SKIP
    """
    objects, trusted = Objects(), [trust] if isinstance(trust, str) else list(trust)
    run = FinishedRun(folder, objects, trusted)
    stored = run.config["method"], run.config.get("model", {}).get("backbone", run.config["method"])
    with reworded(for_python):
        for slot, spec, given in zip((METHOD, BACKBONE), stored, (method, backbone), strict=True):
            name = spec["class_path"]
            if given is None:
                continue
            if is_live(name):
                if not objects.stand_in(slot, name, given) and slot is METHOD:
                    warn(f"this method's code or settings are not those of {shown_name(name)}.")
                continue
            home = getattr(given, "func", given).__module__
            if "." in name and not name.startswith(f"{home}."):
                raise InputError(f"the run's {slot.key} is {name}. Give that, or trust its module.")
            trusted += named_modules({"class_path": name})
    return run


def as_run(run: Folder, trust: Collection[str]) -> FinishedRun:
    return run if isinstance(run, FinishedRun) and not trust else open_run(run, trust=trust)
