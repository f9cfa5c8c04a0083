"""The labelled rows on which a run is tested or certified: new ones, or its saved test split."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from abstain.decisions.costs import Prices
from abstain.decisions.sample import LabelledSample
from abstain.deploy.labelled import TrainingRows, read_rows
from abstain.deploy.run_model import RunModel
from abstain.runs.run import Run
from abstain.runtime.errors import InputError
from abstain.tables.delimited import Hints


@dataclass(frozen=True)
class HeldOutRows:
    """A model's final predictions on labelled rows.

    Args:
        name: what messages call the rows.
        val: its predictions on the validation rows under the same prices, to make choices on.
        trained_on: how many of the rows the model has in fact learnt from.
    """

    name: str
    sample: LabelledSample
    val: LabelledSample
    prices: Prices
    trained_on: int = 0

    @property
    def classes(self) -> list[str]:
        """The model's classes, followed by any others among the labels."""
        return list(self.prices.classes)


def saved_test_split(run: Run, model: RunModel | None = None) -> HeldOutRows:
    """Return the run's saved test split. A `model` with other costs decides on it again."""
    if not run.result()["test"]:
        raise InputError(
            f"{run.folder} trained on all its rows, so it has no test split. Give new labelled "
            "data as INPUT, or train again without --data.test_size 0."
        )
    saved = HeldOutRows("the test split", run.outputs("test"), run.outputs("val"), run.prices())
    if model is None:
        return saved
    saved_columns = saved.prices.costs.columns
    lacking = set(model.costs.columns) - set(saved_columns)
    if lacking:
        raise InputError(
            f"the run has not saved the column {min(lacking)!r}, which these costs go by. Give "
            "labelled data as INPUT."
        )
    return replace(
        saved,
        sample=_under_costs(model, saved.sample, saved_columns),
        val=_under_costs(model, saved.val, saved_columns),
        prices=replace(saved.prices, costs=model.costs),
    )


def new_test_data(run: Run, model: RunModel, path: Path, hints: Hints) -> HeldOutRows:
    """Score the labelled rows of a table, or a folder of class folders."""
    rows = read_rows(model, TrainingRows.of(run), path, hints, labelled_only=True)
    amounts = rows.sample.predictions.amounts
    mean_amounts = None if amounts is None else amounts.mean(0)
    val = _under_costs(model, run.outputs("val"), run.prices().costs.columns, mean_amounts)
    return HeldOutRows(rows.name, rows.sample, val, rows.prices, int(rows.trained_on.sum()))


def _under_costs(
    model: RunModel,
    saved: LabelledSample,
    saved_columns: list[str],
    mean_amounts: np.ndarray | None = None,
) -> LabelledSample:
    """Apply the model's costs to saved outputs. `mean_amounts` stand in for unsaved columns."""
    saved_amounts = saved.predictions.amounts
    columns = []
    for number, name in enumerate(model.costs.columns):
        if name in saved_columns and saved_amounts is not None:
            columns.append(saved_amounts[:, saved_columns.index(name)])
        elif mean_amounts is not None:
            columns.append(np.full(len(saved), mean_amounts[number]))
    amounts = np.column_stack(columns) if columns else None
    return saved.with_predictions(model.readjust(replace(saved.predictions, amounts=amounts)))
