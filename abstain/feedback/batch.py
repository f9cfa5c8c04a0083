"""A batch of new rows with the model's decisions, and whatever labels people have given them."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from abstain.decisions.costs import Prices
from abstain.deploy.labelled import count_familiar
from abstain.deploy.output import AUDIT
from abstain.deploy.trained import TrainedModel
from abstain.metrics.summary import Outputs
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, warn
from abstain.tables.checksums import file_checksum, fingerprints
from abstain.tables.delimited import Hints
from abstain.tables.image_files import class_of
from abstain.tables.names import as_text, codes, format_names, loose_name, respelt

_FLAGS = {"1": True, "yes": True, "0": False, "no": False, "": False}  # as `loose_name` has them


@dataclass(frozen=True)
class NewBatch:
    """`outputs.target` is −1 where a row has no label. `inputs` are the network's own.

    `cells` holds the optional columns that are there, and `seen` marks the model's training rows.
    """

    name: str
    outputs: Outputs
    inputs: torch.Tensor
    prints: np.ndarray
    cells: pd.DataFrame
    prices: Prices
    seen: np.ndarray

    @property
    def labelled(self) -> np.ndarray:
        return self.outputs.target.numpy() >= 0

    def flags(self, column: str) -> np.ndarray | None:
        """Return a column of true and false, such as `predict` writes, if it is there."""
        if column not in self.cells:
            return None
        text = as_text(self.cells[column])
        found = text.map({each: _FLAGS.get(loose_name(each)) for each in text.unique()})
        if len(odd := text[found.isna()]):
            raise InputError(
                f"in row {odd.index[0]} of {self.name}, {column!r} is {odd.iloc[0][:60]!r}. It "
                "must be true or false, as `abstain predict` writes it."
            )
        return found.to_numpy(bool)


@torch.no_grad()
def read_batch(
    run: Run, model: TrainedModel, data: Any, hints: Hints, more: Sequence[str] = ()
) -> NewBatch:
    """Decide on a table or a folder of images, where any rows may lack their label."""
    target, is_path = model.schema.target or "label", isinstance(data, str | Path)
    name, features = str(data) if is_path else "the frame", model.schema.columns or []
    ours = [each for each in (AUDIT, "abstain") if all(x["name"] != each for x in features)]
    found = []
    for part in model.reader(hints, optional=[target, *ours, *more]).parts(data):
        if len(part.index):
            inputs = model.model.embedded(torch.from_numpy(part.inputs))
            amounts = None if part.amounts is None else torch.from_numpy(part.amounts)
            scored = model.scored(*model.model.decide(inputs, model.fused), amounts)
            cells = pd.DataFrame(index=part.index) if part.extras is None else part.extras
            found.append((inputs, fingerprints(part.inputs), cells, part.ids, amounts, *scored))
    if not found:
        raise InputError(f"{name} has no rows. Give a batch that has.")
    kept, prints, cells, files, amounts, *decided = zip(*found, strict=True)
    table: pd.DataFrame = pd.concat(cells)
    all_prints = np.concatenate(prints)
    if files[0] is not None:  # images are labelled by their folders, if those name classes
        folders = pd.concat(files)["file"].map(class_of)
        table[target] = folders.where(codes(folders, model.classes) >= 0, "")
    labels = as_text(table[target]) if target in table else pd.Series("", table.index, "string")
    classes, numbers = _classes(labels, model.classes, name)
    scores, acceptance, answer = map(torch.cat, decided)
    outputs = Outputs(
        *(torch.arange(len(numbers)), torch.from_numpy(numbers), scores, acceptance),
        answer=answer,
        amounts=None if amounts[0] is None else torch.cat(amounts),
    )
    same_file = (
        is_path and Path(data).is_file() and file_checksum([Path(data)]) == run.record()["data"]
    )
    familiar = same_file or count_familiar(run.seen(), all_prints)
    seen = np.isin(all_prints, run.seen()) & bool(familiar)
    prices = Prices(model.costs, classes, len(model.classes))
    return NewBatch(name, outputs, torch.cat(kept), all_prints, table, prices, seen)


def _classes(labels: pd.Series, known: list[str], name: str) -> tuple[list[str], np.ndarray]:
    """Return the model's classes and any others, and each row's among them, or −1."""
    given = (labels != "").to_numpy(bool)
    numbers = np.where(given, codes(respelt(labels, known, name), known), -1)
    others, new = pd.factorize(labels[given & (numbers < 0)])
    if len(new) and (numbers < 0).all():
        raise InputError(
            f"no label of {name}, such as {format_names(list(new), 3)}, is among the model's "
            f"classes, {format_names(known)}. Spell them as in training."
        )
    if len(new):
        warn(f"the model does not know {format_names(list(new))}, so any answer there is wrong.")
    numbers[given & (numbers < 0)] = len(known) + others
    return [*known, *new], numbers
