"""A user's own table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from abstain.data.module import Corpus
from abstain.data.own import OwnData
from abstain.data.splits import FoldSplits, number_folds
from abstain.data.tabular.features import TableFeatures
from abstain.networks.text import TextEncoder
from abstain.runtime.errors import InputError, require, warn
from abstain.runtime.messages import pluralize
from abstain.tables import splits as splitting
from abstain.tables.amounts import AmountReader
from abstain.tables.answers import answers_in
from abstain.tables.checksums import file_checksum, is_repeat
from abstain.tables.columns import MOST_CATEGORIES
from abstain.tables.copies import find_copies, joined
from abstain.tables.delimited import Hints
from abstain.tables.files import FrameTable
from abstain.tables.kinds import KINDS
from abstain.tables.leaks import warn_of_groups, warn_of_leaks
from abstain.tables.names import format_names, respelt, select
from abstain.tables.rates import MOST_VALUES
from abstain.tables.records import LabelledTable, class_names
from abstain.tables.schema import Schema
from abstain.tables.survey import ColumnSurvey

_SHOWN_CHARACTERS = 300


class Table(OwnData):
    """A DataModule over a table file. Rows are numbered as in it, and then `test_path`'s.

    `class_rates` says whether the labels may be used to encode a category. `in_memory` takes the
    place of the file at `path`.
    """

    class_rates = True
    in_memory: FrameTable | None = None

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
        group_copies: bool = True,
        encoder: str | None = None,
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
        self.group_copies, self.encoder = group_copies, encoder

    def load(self) -> Corpus:
        sources = [self.in_memory or self.paths[0], *self.paths[1:]]
        files = [LabelledTable(x, self.target, self.hints, self.positive) for x in sources]
        own, roles = files[0], (self.drop, self.types, self.group_column, self.time_column)
        survey = ColumnSurvey(own, *roles, self.legacy_reading, self.expert_column)
        targets, classes = self._targets(files)
        if not self.legacy_reading and self.group_copies and not self.time_column:
            survey.find_copies(targets[own.rows])
        folded, how = self._split(own, survey, targets)
        classes, test_classes = self.settle(folded, targets, classes)

        most = MOST_VALUES if self.class_rates and not self.legacy_reading else MOST_CATEGORIES
        columns = survey.fit_columns(np.searchsorted(own.rows, folded.known), most)
        schema = Schema(classes, [], "float32", columns=columns, target=own.target)
        schema = replace(schema, date_order=survey.parser.date_order, expert=survey.expert)
        typed = survey.typed[[each["name"] for each in columns]].set_axis(own.rows)
        later = [x.typed(schema).set_axis(len(own.labels) + x.rows) for x in files[1:]]
        typed = pd.concat([typed, *later])
        self.encoded = encoded = TableFeatures(typed, columns, targets, folded, self.encoder)
        encoded.encode_all(" and ".join(each.source for each in files), self.accelerator)
        self.features, train = torch.from_numpy(encoded.dense), folded.splits.train.numpy()
        repeat = self._repeats(files, survey, typed, targets, schema.text_columns)

        first = ~repeat[own.rows]
        cells = own.cells[first].drop(
            columns=[*filter(None, [survey.expert]), *schema.text_columns]
        )
        grouping = [] if self.group_column else warn_of_groups(cells, targets[own.rows][first])
        features = encoded.dense[:, : encoded.width]
        warn_of_leaks(features, targets, train[~repeat[train]], columns, skip=grouping)

        heading = (
            f"{self.paths[0].name}: {pluralize(len(own.rows), 'row')}, "
            f"{len(classes)} classes in {schema.target!r} ({format_names(classes)})."
        )
        pretrained = [f"Pretrained: {self.encoder}, frozen."] * bool(self.encoder)
        return Corpus(
            self.paths[0].stem,
            torch.from_numpy(targets),
            folded.splits,
            encoded.described(schema),
            self.in_memory.checksum() if self.in_memory else file_checksum(self.paths),
            folds=folded.folds,
            notes=(
                heading,
                *survey.lines(columns),
                *pretrained,
                *_of_copies(repeat[own.rows]),
                how,
            ),
            seen=encoded.prints[folded.known[~repeat[folded.known]]],
            repeat=torch.from_numpy(repeat) if repeat.any() else None,
            test_classes=test_classes,
            amounts=self._amounts(files, survey, schema) if self.amount_columns else None,
            expert=_answers(files, survey.expert, [*classes, *test_classes]),
            ngrams=encoded.ngrams,
        )

    def raw_inputs(self, batches: list[Tensor]) -> Iterator[Tensor]:
        return (torch.from_numpy(self.encoded.raw(rows.numpy())) for rows in batches)

    def frozen_encoder(self) -> TextEncoder | None:
        return self.encoded.encoder

    def thumbnails(self, rows: Sequence[int]) -> dict[int, dict[str, str]]:
        shown = {row: "\n".join(self.encoded.texts(row)) for row in rows if self.encoded.encoder}
        return {
            row: {"text": text[:_SHOWN_CHARACTERS] + "…" * (len(text) > _SHOWN_CHARACTERS)}
            for row, text in shown.items()
        }

    def _amounts(self, files: list[LabelledTable], survey: ColumnSurvey, schema: Schema) -> Tensor:
        parts = [np.zeros((len(each.labels), len(self.amount_columns))) for each in files]
        for file, part in zip(files, parts, strict=True):
            typed = survey.typed if file is files[0] else file.typed(schema)
            reader = AmountReader(self.amount_columns, file.source, self.hints)
            part[file.rows] = reader.read(file.cells, typed, file.file.semicolons)
        return torch.from_numpy(np.concatenate(parts))

    def _targets(self, files: list[LabelledTable]) -> tuple[np.ndarray, list[str]]:
        """Return each row's class, or -1 where it has no label, and the names of the classes."""
        parts = [each.labels for each in files]
        if not self.legacy_reading:
            known = list(parts[0].unique())
            parts[1:] = [respelt(each.labels, known, each.source) for each in files[1:]]
        labels = pd.concat(parts, ignore_index=True)
        classes = class_names(labels[labels != ""])
        return pd.Index(classes).get_indexer(pd.Index(labels)), classes

    def _split(
        self, records: LabelledTable, survey: ColumnSurvey, targets: np.ndarray
    ) -> tuple[FoldSplits, str]:
        rows, scheme, groups = records.rows, self.scheme, survey.groups
        if survey.copies is not None:
            groups = survey.copies if groups is None else joined(groups, survey.copies)
        if survey.times is not None:
            masks, how = splitting.in_time(scheme, survey.times), "in order of time"
            units = pluralize(len(np.unique(survey.times)), "different time")
        elif groups is not None:
            masks = splitting.stratified(scheme, targets[rows], groups)
            how = "stratified" if survey.groups is None else "by group"
            units = pluralize(groups.max() + 1, "group")
        else:
            masks, how = splitting.stratified(scheme, targets[rows]), "stratified"
            units = pluralize(len(rows), "row")
        later = np.flatnonzero(targets[len(records.labels) :] >= 0) + len(records.labels)
        folded = number_folds(scheme, rows, masks, units, later if len(later) else None)
        folded = self.keep_split(*folded)
        return folded, self.describe(folded, how)

    def _repeats(
        self,
        files: list[LabelledTable],
        survey: ColumnSurvey,
        typed: pd.DataFrame,
        targets: np.ndarray,
        texts: list[str],
    ) -> np.ndarray:
        """Return which rows are copies of earlier ones."""
        repeat, own, prints = np.zeros(len(targets), bool), files[0].rows, self.encoded.prints
        if survey.copies is not None:
            repeat[own] = is_repeat(survey.copies)
        for other in files[1:]:
            rows = len(files[0].labels) + other.rows
            if (copies := find_copies(typed, targets[typed.index], texts)) is not None:
                repeat[rows] = is_repeat(copies)[len(own) :]
            if copied := int(repeat[rows].sum()):
                warn(f"copies of other rows in {other.source} flatter its figures: {copied:,}.")
            elif np.isin(prints[rows], prints[own]).mean() > 0.5:
                warn(f"most rows of {other.source} are training rows, which flatters its figures.")
        return repeat


def _answers(files: list[LabelledTable], expert: str | None, classes: list[str]) -> Tensor | None:
    if not expert:
        return None
    parts = [np.zeros(len(each.labels), np.int64) for each in files]
    for file, part in zip(files, parts, strict=True):
        cells = select(file.cells, [expert], file.source)[expert]
        part[file.rows] = answers_in(cells, classes, file.source)
    return torch.from_numpy(np.concatenate(parts))


def _of_copies(repeat: np.ndarray) -> list[str]:
    if not repeat.any():
        return []
    return [
        f"{repeat.sum():,} rows repeat earlier ones, far more than chance explains. Equal rows "
        "stay on one side of every split and fold, unless you give --data.group_copies false."
    ]
