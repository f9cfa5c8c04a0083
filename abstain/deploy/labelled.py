"""What a model makes of labelled data that it has not seen."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from abstain.decisions.costs import Costs, Prices
from abstain.deploy.trained import TrainedModel, open_model
from abstain.metrics.summary import Outputs
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, warn
from abstain.tables.answers import answers_in
from abstain.tables.checksums import file_checksum, is_repeat
from abstain.tables.copies import find_copies
from abstain.tables.delimited import Hints
from abstain.tables.names import codes, format_names, respelt


@dataclass(frozen=True)
class LabelledOutputs:
    """A model's outputs on labelled data. `classes` are its own, then any others of the data.

    `val` holds its validation outputs under the same prices. `familiar` counts the rows that it has
    seen, if there are more than chance explains.
    """

    name: str
    outputs: Outputs
    val: Outputs
    prices: Prices
    familiar: int = 0

    @property
    def classes(self) -> list[str]:
        return list(self.prices.classes)


def labelled_outputs(
    run: Run, path: Path | None, hints: Hints, trust: Collection[str], costs: Costs | None = None
) -> LabelledOutputs:
    """Score the data at `path`, or else take the saved test split, under the run's or other costs.

    Only a path or other costs need the model.
    """
    run.require_finished()
    if path is None and costs is None:
        return _held_out(run)
    model = open_model(run, False, trust).with_costs(costs)
    if path:
        return scored_anew(run, model, path, hints)
    saved = _held_out(run)
    if lacking := set(model.costs.columns) - set(saved.prices.costs.columns):
        raise InputError(
            f"the run has not saved the column {min(lacking)!r}, which these costs go by. Give "
            "labelled data as INPUT."
        )
    outputs, val = (_decided_again(run, model, each) for each in (saved.outputs, saved.val))
    return LabelledOutputs(saved.name, outputs, val, replace(saved.prices, costs=model.costs))


def _held_out(run: Run) -> LabelledOutputs:
    if not run.result()["test"]:
        raise InputError(
            f"{run.folder} trained on all its rows, so it has no test split. Give new labelled "
            "data as INPUT, or train again without --data.test_size 0."
        )
    return LabelledOutputs("the test split", run.outputs("test"), run.outputs("val"), run.prices())


@torch.no_grad()
def _decided_again(
    run: Run, model: TrainedModel, saved: Outputs, usual: Tensor | None = None
) -> Outputs:
    """Apply the model's prices to saved outputs. `usual` amounts stand in for missing ones."""
    had, columns = run.prices().costs.columns, []
    for number, name in enumerate(model.costs.columns):
        if name in had and saved.amounts is not None:
            columns.append(saved.amounts[:, had.index(name)])
        elif usual is not None:
            columns.append(usual[number].expand(len(saved.target)))
    amounts = torch.stack(columns, 1) if columns else None
    scores, acceptance, answer = model.scored(saved.scores, saved.acceptance, amounts)
    return replace(saved, scores=scores, acceptance=acceptance, answer=answer, amounts=amounts)


def scored_anew(run: Run, model: TrainedModel, path: Path, hints: Hints) -> LabelledOutputs:
    parts = model.reader(hints, labelled=True, optional=[model.schema.expert or ""]).parts(path)
    batches = [(*model.outputs(x), x.amounts, x.labels, x.seen, x.typed, x.extras) for x in parts]
    *scored, by_part, named, prints, typed, cells = zip(*batches, strict=True)
    amounts = torch.from_numpy(np.concatenate(by_part)) if model.costs.columns else None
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
    index, (scores, acceptance, answer) = torch.arange(len(target)), map(torch.cat, scored)
    seen, new_prints = run.seen(), np.concatenate(prints)
    texts = model.schema.text_columns
    copies = new_prints if typed[0] is None else find_copies(pd.concat(typed), target, texts)
    copies = None if model.schema.scores else copies  # equal scores are no sign of equal rows
    # Copies would pass for the repeats that chance explains.
    familiar = count_familiar(seen if copies is None else np.unique(seen), new_prints)
    if path.is_file() and file_checksum([path]) == run.record()["data"]:
        familiar = int(np.isin(new_prints, seen).sum())
    repeat = None if copies is None else torch.from_numpy(is_repeat(copies))
    outputs = Outputs(index, torch.from_numpy(target), scores, acceptance, repeat=repeat)
    outputs, classes = replace(outputs, answer=answer, amounts=amounts), [*model.classes, *new]
    if cells[0] is not None and cells[0].shape[1]:
        expert = answers_in(pd.concat(cells).iloc[:, 0], classes, str(path))
        outputs = replace(outputs, expert=torch.from_numpy(expert))
    val = run.outputs("val")
    if model.prices is not model.model.prices:
        val = _decided_again(run, model, val, None if amounts is None else amounts.mean(0))
    prices = Prices(model.costs, classes, len(model.classes))
    return LabelledOutputs(str(path), outputs, val, prices, familiar)


def count_familiar(seen: np.ndarray, new: np.ndarray) -> int:
    """Count the rows seen in training, or return 0 if chance repeats explain them."""
    found = int(np.isin(new, seen).sum())
    if not found:
        return 0
    twins = 1 - (np.unique(seen, return_counts=True)[1] == 1).sum() / len(seen)
    spread = np.sqrt(twins * (1 - twins) * (1 / len(new) + 2 / len(seen)))
    return found if found > len(new) * (twins + 4 * spread + 0.005) + 1 else 0
