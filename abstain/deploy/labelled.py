"""What a model makes of labelled data that it has not seen."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from abstain.data.names import codes, format_names, respelt
from abstain.data.splits import file_checksum, is_repeat
from abstain.data.tabular.copies import find_copies
from abstain.data.tabular.delimited import Hints
from abstain.deploy.inputs import InputReader
from abstain.deploy.trained import TrainedModel, open_model
from abstain.metrics.summary import Outputs
from abstain.runs.reader import Run
from abstain.runtime.errors import InputError, warn


@dataclass(frozen=True)
class LabelledOutputs:
    """A model's outputs on labelled data. `classes` are its own, then any others of the data.

    `familiar` counts the rows that the model has seen, if there are more than chance explains.
    """

    name: str
    outputs: Outputs
    classes: list[str]
    familiar: int = 0


def labelled_outputs(
    run: Run, path: Path | None, hints: Hints, trust: Collection[str]
) -> LabelledOutputs:
    """Score the data at `path`. Without one, return the saved test split, which needs no model."""
    run.require_finished()
    if path is None:
        return held_out(run)
    return score_labelled(run, open_model(run, False, trust), path, hints)


def held_out(run: Run) -> LabelledOutputs:
    if not run.result()["test"]:
        raise InputError(
            f"{run.folder} trained on all its rows, so it has no test split. Give new labelled "
            "data as INPUT, or train again without --data.test_size 0."
        )
    return LabelledOutputs("the test split", run.outputs("test"), run.result()["classes"])


def score_labelled(run: Run, model: TrainedModel, path: Path, hints: Hints) -> LabelledOutputs:
    parts = InputReader(model.schema, hints, labelled=True).parts(path)
    batches = [(*model.outputs(part.inputs), part.labels, part.seen, part.typed) for part in parts]
    scores, acceptance, named, prints, typed = zip(*batches, strict=True)
    labels: pd.Series = pd.concat(named, ignore_index=True)
    if not len(labels):
        raise InputError(f"{path} has no labelled row. Fill in its {model.schema.target!r}.")
    target = codes(respelt(labels, model.classes, str(path)), model.classes)
    others, new = pd.factorize(labels[target < 0])
    if len(new) and not run.outputs("val").labels.exact:
        raise InputError(
            f"{path} has the label {new[0]!r}. This model learnt from positives and unlabelled "
            f"rows, so each row of INPUT must be known to be one of {format_names(model.classes)}."
        )
    if (target < 0).all():
        raise InputError(
            f"no label of {path}, such as {format_names(list(new), 3)}, is among the model's "
            f"classes, {format_names(model.classes)}. Spell them as in training."
        )
    if len(new):
        warn(
            f"the model does not know {format_names(list(new))}, so any answer there counts as "
            "wrong."
        )
    target[target < 0] = len(model.classes) + others
    index, joined = torch.arange(len(target)), (torch.cat(scores), torch.cat(acceptance))
    seen, new_prints = run.seen(), np.concatenate(prints)
    copies = new_prints if typed[0] is None else find_copies(pd.concat(typed), target)
    # Copies would pass for the repeats that chance explains.
    familiar = _familiar(seen if copies is None else np.unique(seen), new_prints)
    if path.is_file() and file_checksum([path]) == run.record()["data"]:
        familiar = int(np.isin(new_prints, seen).sum())
    repeat = None if copies is None else torch.from_numpy(is_repeat(copies))
    outputs = Outputs(index, torch.from_numpy(target), *joined, repeat=repeat)
    return LabelledOutputs(str(path), outputs, [*model.classes, *new], familiar)


def _familiar(seen: np.ndarray, new: np.ndarray) -> int:
    """Count the rows seen in training, or return 0 if chance repeats explain them."""
    found = int(np.isin(new, seen).sum())
    if not found:
        return 0
    twins = 1 - (np.unique(seen, return_counts=True)[1] == 1).sum() / len(seen)
    spread = np.sqrt(twins * (1 - twins) * (1 / len(new) + 2 / len(seen)))
    return found if found > len(new) * (twins + 4 * spread + 0.005) + 1 else 0
