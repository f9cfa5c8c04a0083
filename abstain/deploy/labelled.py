"""What a model makes of labelled data that it has not seen."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from abstain.data.reading.hints import Hints
from abstain.data.reading.names import codes, listed
from abstain.deploy.inputs import Reader
from abstain.deploy.trained import TrainedModel
from abstain.errors import InputError, warn
from abstain.metrics.summary import Outputs
from abstain.runs.reader import Run


@dataclass(frozen=True)
class Labelled:
    """`classes` are the model's, and then any others that the data has.

    `familiar` counts the rows that the model has seen, if there are more than chance explains.
    """

    name: str
    outputs: Outputs
    classes: list[str]
    familiar: int = 0


def held_out(run: Run) -> Labelled:
    if not run.result()["test"]:
        raise InputError(
            f"{run.folder} trained on all its rows, so it has no test split. Give new labelled "
            "data as INPUT, or train again without --data.test_size 0."
        )
    return Labelled("the test split", run.outputs("test"), run.description().data.classes)


def score_labelled(run: Run, model: TrainedModel, path: Path, hints: Hints) -> Labelled:
    parts = Reader(model.schema, hints, labelled=True).parts(path)
    said = [(*model.outputs(part.inputs), part.labels, part.seen) for part in parts]
    scores, acceptance, named, prints = zip(*said, strict=True)
    labels: pd.Series = pd.concat(named, ignore_index=True)
    if not len(labels):
        raise InputError(f"{path} has no labelled row. Fill in its {model.schema.target!r}.")
    target = codes(labels, model.classes)
    others, new = pd.factorize(labels[target < 0])
    if len(new) and "pu" in run.config():
        raise InputError(
            f"{path} has the label {new[0]!r}. This model learnt from positives and unlabelled "
            f"rows, so each row of INPUT must be known to be one of {listed(model.classes)}."
        )
    if (target < 0).all():
        raise InputError(
            f"no label of {path}, such as {listed(list(new), 3)}, is among the model's classes, "
            f"{listed(model.classes)}. Spell them as in training."
        )
    if len(new):
        warn(f"the model does not know {listed(list(new))}, so any answer there counts as wrong.")
    target[target < 0] = len(model.classes) + others
    index, joined = torch.arange(len(target)), (torch.cat(scores), torch.cat(acceptance))
    familiar = _familiar(run.seen(), np.concatenate(prints))
    outputs = Outputs(index, torch.from_numpy(target), *joined)
    return Labelled(str(path), outputs, [*model.classes, *new], familiar)


def _familiar(seen: np.ndarray, new: np.ndarray) -> int:
    """Where rows repeat, a new one equals a seen one about as often as a seen one has a twin."""
    found = int(np.isin(new, seen).sum())
    if not found:
        return 0
    twins = 1 - (np.unique(seen, return_counts=True)[1] == 1).sum() / len(seen)
    spread = np.sqrt(twins * (1 - twins) * (1 / len(new) + 2 / len(seen)))
    return found if found > len(new) * (twins + 4 * spread + 0.005) + 1 else 0
