"""The labelled rows on which a run is tested or certified: new ones, or its saved test split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from abstain.decisions.costs import Prices
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.sample import UNLABELLED, LabelledSample
from abstain.deploy.cases import NEW, last_labelled, match_cases, with_last_labels
from abstain.deploy.labelled import RowReader, ScoredRows
from abstain.deploy.run_model import RunModel
from abstain.deploy.sampled import SampledRows, labelled_part, recorded_rule
from abstain.deploy.segments import OwnTable, require_segment_column, segment_names, segments_in
from abstain.deploy.training_rows import TrainingRows
from abstain.deploy.workload import Workload, usual_outcomes
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import pluralize
from abstain.tables.delimited import Hints
from abstain.tables.names import as_text


class SegmentColumn(NamedTuple):
    """A column that puts rows in segments.

    Args:
        of_sample: the segment of each row of the sample.
        names: all segments, also those that only rows outside the sample have.
    """

    of_sample: np.ndarray
    names: list[str]


@dataclass(frozen=True)
class HeldOutRows:
    """A model's final predictions on a sample, of which some rows may lack their label.

    Args:
        name: what messages call the rows.
        val: its predictions on the validation rows under the same prices, to make choices on.
        trained_on: a mask of the rows that the model has in fact learnt from.
        is_separable: whether the other rows are still a fair sample without those.
        rule: the number of the certificate that decided on the rows, if their file records that.
        columns: by name, those columns of segments that were asked for and found.
    """

    name: str
    sample: LabelledSample
    val: LabelledSample
    prices: Prices
    trained_on: np.ndarray
    is_separable: bool = True
    rule: int | None = None
    columns: Mapping[str, SegmentColumn] = field(default_factory=dict)

    @property
    def classes(self) -> list[str]:
        """The model's classes, followed by any others among the labels."""
        return list(self.prices.classes)

    def labelled(self) -> LabelledSample:
        return labelled_part(self.sample, self.name)

    def in_segments(self, column: str, known: Sequence[str] = ()) -> LabelledSample:
        """Return the sample with each row's segment in one of the `columns`, spelt as `known`."""
        segment = segments_in(pd.Series(self.columns[column].of_sample), known)
        return replace(self.sample, segment=segment)

    def with_own_column(self, run: Run, column: str) -> Self:
        """Add a column from the run's own table, to rows that are the run's saved outputs."""
        require_segment_column(column, run.model_record().data)
        table = OwnTable(run)
        segment = table.segments(column, self.sample)
        names = segment_names(np.append(segment, table.segments(column, self.val)), column)
        return replace(self, columns={**self.columns, column: SegmentColumn(segment, names)})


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
    by: str | None = None,
    columns: Sequence[str] = (),
    keeps_blanks: bool = False,
) -> HeldOutRows:
    """Score tables, or folders of class folders, and pool their fair samples.

    A case that is in several files counts once, as the last of them that labels it has it.

    Args:
        by, columns: a column of segments that the files must have, and others that they may have.
        keeps_blanks: whether even a few rows without a label stay in the sample.
    """
    reader = RowReader(
        model,
        TrainingRows.of(run),
        hints,
        run.group_column(),
        id_column,
        columns,
        needs_labels=True,
        lineage=run.record().lineage,
        by=by,
    )
    files = [reader.read(path) for path in paths]
    saved_columns = run.prices().costs.columns
    amounts = files[0].raw.amounts
    mean_amounts = None if amounts is None else amounts[files[0].sample.labelled].mean(0)
    val = _under_costs(model, run.outputs("val"), saved_columns, mean_amounts)
    reported = _under_costs(model, usual_outcomes(run).sample, saved_columns, mean_amounts)
    usual = Workload.of(Outcomes.of(reported, files[0].prices))
    sample_of = partial(
        SampledRows.of,
        thresholds=None,
        usual=usual,
        declared_random=declared_random,
        keeps_blanks=keeps_blanks,
    )
    sampled = [sample_of(rows) for rows in files]
    counted = _counted_mentions(files, sampled)
    if sum(map(np.count_nonzero, counted)) < sum(np.count_nonzero(x.weights) for x in sampled):
        # What an overlap leaves of a queue's reviewed rows is no sample. That of its audit is.
        sampled = [sample_of(rows, audit_only=True) for rows in files]
        counted = _counted_mentions(files, sampled)
    classes = list(dict.fromkeys(name for rows in files for name in rows.prices.classes))
    samples = []
    trained_on = []
    targets = _pooled_targets(files, classes)
    for rows, sampling, is_counted, target in zip(files, sampled, counted, targets, strict=True):
        _warn_of_blanks(rows, sampling)
        samples.append(sampling.sample(replace(rows.sample, target=target), is_counted))
        trained_on.append(rows.trained_on[is_counted])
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
        columns={
            column: _pooled_segments(files, np.concatenate(counted), column)
            for column in filter(None, [by, *columns])
            if all(column in rows.cells for rows in files)
        },
    )


def _pooled_segments(
    files: Sequence[ScoredRows], counted: np.ndarray, column: str
) -> SegmentColumn:
    segment = segments_in(pd.concat([as_text(rows.cells[column]) for rows in files]))
    return SegmentColumn(segment[counted], segment_names(segment, column))


def _declared(sample: LabelledSample, declared_random: bool) -> LabelledSample:
    """Stop doubting which rows were labelled, if the user has said that chance decided."""
    if not declared_random:
        return sample
    is_overruled = sample.doubt and sample.doubt.kind == "selected"
    return replace(sample, doubt=None if is_overruled else sample.doubt, blanks=None)


def _counted_mentions(
    files: Sequence[ScoredRows], sampled: Sequence[SampledRows]
) -> list[np.ndarray]:
    """Return, for each file, a mask of the sampled rows that stand for their cases."""
    in_sample = [sampling.weights > 0 for sampling in sampled]
    labelled = np.concatenate([rows.sample.labelled for rows in files])
    counted = np.concatenate(in_sample)
    counted[counted] = last_labelled(_case_keys(files, in_sample), labelled[counted])
    return _by_file(counted, files)


def _case_keys(files: Sequence[ScoredRows], masks: Sequence[np.ndarray]) -> np.ndarray:
    """Return a number for each row under the masks, which the rows of one case share."""
    numbers = []
    known = batches = np.empty(0, np.int64)
    for batch in reversed(range(len(files))):
        rows = files[batch]
        if rows.ids is not None:
            numbers.append(rows.ids[masks[batch]])
            continue
        hashes = rows.case_hashes()[masks[batch]]
        places = match_cases(known, batches, hashes)
        is_new = places == NEW
        places[is_new] = len(known) + np.arange(is_new.sum())
        numbers.append(places)
        known = np.append(known, hashes[is_new])
        batches = np.append(batches, np.full(is_new.sum(), batch))
    return np.concatenate(numbers[::-1])


def _pooled_targets(files: Sequence[ScoredRows], classes: list[str]) -> list[np.ndarray]:
    """Return each file's labels as numbers among `classes`. For one id, the last label counts."""
    targets = []
    for rows in files:
        numbers = np.array([*map(classes.index, rows.prices.classes), UNLABELLED])
        targets.append(numbers[rows.sample.target])
    ids = [rows.ids for rows in files if rows.ids is not None]
    if not ids and all(rows.queue for rows in files):
        ids = [rows.queue.keys for rows in files if rows.queue]
    if not ids:
        return targets
    places = [(line, rows.name) for rows in files for line in rows.cells.index]
    settled = with_last_labels(
        np.concatenate(ids),
        np.concatenate(targets),
        classes,
        lambda row: "row {} of {}".format(*places[row]),
    )
    return _by_file(settled, files)


def _by_file(values: np.ndarray, files: Sequence[ScoredRows]) -> list[np.ndarray]:
    return np.split(values, np.cumsum([len(rows.sample) for rows in files])[:-1])


def _warn_of_blanks(rows: ScoredRows, sampled: SampledRows) -> None:
    dropped = int((sampled.sampling.chosen & (sampled.weights == 0)).sum())
    if dropped:
        warn(f"left out {pluralize(dropped, 'row')} of {rows.name} without a label.")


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
