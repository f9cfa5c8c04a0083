"""The labelled rows on which a run is tested or certified: new ones, or its saved test split."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from abstain.decisions.costs import Prices
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.sample import UNLABELLED, LabelledSample
from abstain.deploy.cases import NEW, match_cases
from abstain.deploy.labelled import RowReader, ScoredRows
from abstain.deploy.run_model import RunModel
from abstain.deploy.sampled import SampledRows, labelled_part, recorded_rule
from abstain.deploy.training_rows import TrainingRows
from abstain.deploy.workload import Workload, usual_outcomes
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import pluralize
from abstain.tables.checksums import is_last
from abstain.tables.delimited import Hints


@dataclass(frozen=True)
class HeldOutRows:
    """A model's final predictions on a sample, of which some rows may lack their label.

    Args:
        name: what messages call the rows.
        val: its predictions on the validation rows under the same prices, to make choices on.
        trained_on: a mask of the rows that the model has in fact learnt from.
        is_separable: whether the other rows are still a fair sample without those.
        rule: the number of the certificate that decided on the rows, if their file records that.
    """

    name: str
    sample: LabelledSample
    val: LabelledSample
    prices: Prices
    trained_on: np.ndarray
    is_separable: bool = True
    rule: int | None = None

    @property
    def classes(self) -> list[str]:
        """The model's classes, followed by any others among the labels."""
        return list(self.prices.classes)

    def labelled(self) -> LabelledSample:
        return labelled_part(self.sample, self.name)


def saved_test_split(
    run: Run, model: RunModel | None = None, declared_random: bool = False
) -> HeldOutRows:
    """Return the run's saved test split. A `model` with other costs decides on it again."""
    if not run.result()["test"]:
        raise InputError(
            f"{run.folder} trained on all its rows, so it has no test split. Give new labelled "
            "data as INPUT, or train again without --data.test_size 0."
        )
    test = _declared(run.outputs("test"), declared_random)
    trained_on = np.zeros(len(test), bool)
    saved = HeldOutRows("the test split", test, run.outputs("val"), run.prices(), trained_on)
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


def all_saved_rows(run: Run, declared_random: bool) -> HeldOutRows:
    """Return the run's saved calibration rows together with its test split, if it has one."""
    val = run.outputs("val")
    parts = [val, run.outputs("test")] if run.result()["test"] else [val]
    sample = _declared(LabelledSample.concatenate(parts), declared_random)
    trained_on = np.arange(len(sample)) < len(val)
    return HeldOutRows("the run's own table", sample, val, run.prices(), trained_on)


def new_test_data(
    run: Run,
    model: RunModel,
    *paths: Path,
    hints: Hints,
    declared_random: bool,
    id_column: str | None = None,
) -> HeldOutRows:
    """Score tables, or folders of class folders, and pool their fair samples.

    A case that is in several files counts once, as the last of them has it.
    """
    training = TrainingRows.of(run)
    reader = RowReader(model, training, hints, run.group_column(), id_column, needs_labels=True)
    files = [reader.read(path) for path in paths]
    saved_columns = run.prices().costs.columns
    amounts = files[0].raw.amounts
    mean_amounts = None if amounts is None else amounts[files[0].sample.labelled].mean(0)
    val = _under_costs(model, run.outputs("val"), saved_columns, mean_amounts)
    reported = _under_costs(model, usual_outcomes(run).sample, saved_columns, mean_amounts)
    usual = Workload.of(Outcomes.of(reported, files[0].prices))
    sampled = [SampledRows.of(rows, None, usual, declared_random) for rows in files]
    classes = list(dict.fromkeys(name for rows in files for name in rows.prices.classes))
    samples = []
    trained_on = []
    for rows, sampling, is_new in zip(files, sampled, _last_mentions(files, sampled), strict=True):
        _warn_of_blanks(rows, sampling)
        samples.append(sampling.sample(_renumbered(rows, classes), is_new))
        trained_on.append(rows.trained_on[is_new & (sampling.weights > 0)])
    sample = LabelledSample.concatenate(samples)
    name = " and ".join(rows.name for rows in files)
    if not sample.labelled.any():
        raise InputError(f"no audited row of {name} has a label. Fill those in.")

    return HeldOutRows(
        name,
        sample,
        val,
        replace(files[0].prices, classes=classes),
        np.concatenate(trained_on),
        is_separable=all(rows.is_separable for rows in files),
        rule=recorded_rule(run, files[-1]),
    )


def _declared(sample: LabelledSample, declared_random: bool) -> LabelledSample:
    """Drop a doubt about which rows were labelled, if the user has said that chance decided."""
    is_overruled = declared_random and sample.doubt and sample.doubt.kind == "selected"
    return replace(sample, doubt=None) if is_overruled else sample


def _last_mentions(files: Sequence[ScoredRows], sampled: Sequence[SampledRows]) -> list[np.ndarray]:
    """Return, for each file, a mask of the sampled rows whose case is in no later sample."""
    masks = []
    keys = batches = np.empty(0, np.int64)
    for number in reversed(range(len(files))):
        rows = files[number]
        in_sample = np.flatnonzero(sampled[number].weights)
        if rows.ids is None:
            new_keys = rows.case_hashes()[in_sample]
            is_new = match_cases(keys, batches, new_keys) == NEW
        else:
            new_keys = rows.ids[in_sample]
            is_new = ~np.isin(new_keys, keys) & is_last(new_keys)
        masks.append(np.isin(np.arange(len(rows.sample)), in_sample[is_new]))
        keys = np.append(keys, new_keys[is_new])
        batches = np.append(batches, np.full(is_new.sum(), number))
    return masks[::-1]


def _renumbered(rows: ScoredRows, classes: list[str]) -> LabelledSample:
    """Number a file's labels by `classes`, since files may have different new classes."""
    numbers = np.array([*map(classes.index, rows.prices.classes), UNLABELLED])
    return replace(rows.sample, target=numbers[rows.sample.target])


def _warn_of_blanks(rows: ScoredRows, sampled: SampledRows) -> None:
    dropped = int((sampled.sampling.chosen & (sampled.weights == 0)).sum())
    if dropped:
        warn(f"left out of {rows.name} for want of a label: {pluralize(dropped, 'row')}.")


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
