"""A user's own table."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from abstain.data import folds as splitting
from abstain.data.module import Corpus
from abstain.data.names import codes, format_names
from abstain.data.own import OwnData
from abstain.data.schema import Schema
from abstain.data.splits import fingerprints
from abstain.data.tabular.columns import (
    Column,
    encode,
    kinds_of,
    quantile_edges,
    robust_scales,
    width,
)
from abstain.data.tabular.delimited import Hints
from abstain.data.tabular.kinds import KINDS
from abstain.data.tabular.records import LabelledTable, class_names
from abstain.data.tabular.survey import ColumnSurvey, warn_of_leaks
from abstain.runtime.errors import InputError, require, warn
from abstain.runtime.messages import pluralize

MOST_FEATURES = 2 * 10**9


class Table(OwnData):
    """A DataModule over a table file. Rows are numbered as in it, and then `test_path`'s."""

    def __init__(
        self,
        seed: int,
        path: str,
        target: str,
        drop: list[str] | str | None = None,
        types: dict[str, str] | None = None,
        group_column: str | None = None,
        time_column: str | None = None,
        test_path: str | None = None,
        test_size: float = 0.2,
        folds: int = 5,
        val_size: float = 0.2,
        batch_size: int | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        decimal: str | None = None,
        date_order: str | None = None,
        positive: list[str] | None = None,
    ) -> None:
        super().__init__(seed, batch_size, folds, val_size, 0 if test_path else test_size)
        for name, kind in (types or {}).items():
            require(kind in KINDS, f"data.types.{name}", f"one of {', '.join(KINDS)}", kind)
        if group_column and time_column:
            raise InputError(
                "rows cannot be split both by group and by time. Give one of --data.group_column "
                "and --data.time_column, or split them yourself and give --data.test_path."
            )
        self.paths = [Path(each) for each in (path, test_path) if each is not None]
        self.target, self.drop, self.types = target, drop or [], types or {}
        self.group_column, self.time_column, self.positive = group_column, time_column, positive
        self.hints = Hints(encoding, sheet, decimal, date_order, prefix="--data.")

    def load(self) -> Corpus:
        files = [LabelledTable(path, self.target, self.hints, self.positive) for path in self.paths]
        survey = ColumnSurvey(files[0], self.drop, self.types, self.group_column, self.time_column)
        labels = pd.concat([each.labels for each in files], ignore_index=True)
        classes = class_names(labels[labels != ""])
        targets = codes(labels, classes)

        folded, how = self._split(files[0], survey, targets)
        self.settle(folded, targets, classes)
        train = folded.splits.train.numpy()
        known = folded.known
        columns = survey.fit_columns(np.searchsorted(files[0].rows, known))
        features = self._encode(files, survey, columns)
        warn_of_leaks(features, targets, train, columns)

        self.features = torch.from_numpy(features)
        mean, std = robust_scales(features, train)
        schema = Schema(
            classes,
            [len(mean)],
            "float32",
            mean,
            std,
            columns,
            target=files[0].target,
            date_order=survey.parser.date_order,
            edges=quantile_edges(features, train, mean, std),
        )
        heading = (
            f"{self.paths[0].name}: {pluralize(len(files[0].rows), 'row')}, "
            f"{len(classes)} classes in {schema.target!r} ({format_names(classes)})."
        )
        return Corpus(
            self.paths[0].stem,
            torch.from_numpy(targets),
            folded.splits,
            schema,
            _checksum(self.paths),
            folds=folded.folds,
            notes=(heading, *survey.lines(columns), how),
            seen=fingerprints(features[known]),
        )

    def _split(
        self, records: LabelledTable, survey: ColumnSurvey, targets: np.ndarray
    ) -> tuple[splitting.FoldSplits, str]:
        rows, scheme = records.rows, self.scheme
        if survey.times is not None:
            masks, how = splitting.in_time(scheme, survey.times), "in order of time"
            units = pluralize(len(np.unique(survey.times)), "different time")
        elif survey.groups is not None:
            masks, how = splitting.stratified(scheme, targets[rows], survey.groups), "by group"
            units = pluralize(survey.groups.max() + 1, "group")
        else:
            masks, how = splitting.stratified(scheme, targets[rows]), "stratified"
            units = pluralize(len(rows), "row")
        later = np.flatnonzero(targets[len(records.labels) :] >= 0) + len(records.labels)
        folded = splitting.numbered(scheme, rows, masks, units, later if len(later) else None)
        return folded, self.describe(folded, how)

    def _encode(
        self, files: list[LabelledTable], survey: ColumnSurvey, columns: list[Column]
    ) -> np.ndarray:
        shape = sum(len(each.labels) for each in files), sum(map(width, columns))
        if shape[0] * shape[1] > MOST_FEATURES:
            raise InputError(
                f"{shape[0]:,} rows of {shape[1]:,} features are over the limit of "
                f"{MOST_FEATURES:,} numbers. Use fewer rows, or --data.drop some columns."
            )
        features = np.zeros(shape, np.float32)
        features[files[0].rows] = encode(survey.typed, columns)
        for own in files[1:]:
            typed = own.typed(kinds_of(columns), survey.parser.date_order)
            features[len(files[0].labels) + own.rows] = tested = encode(typed, columns)
            if np.isin(fingerprints(tested), fingerprints(features[files[0].rows])).mean() > 0.5:
                warn(
                    f"most rows of {own.source} are training rows too, which flatters its figures."
                )
        return features


def _checksum(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()
