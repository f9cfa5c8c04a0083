"""The DataModule for a user's table."""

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
from abstain.decisions.sampling import Doubt, lacking_groups
from abstain.networks.text import TextEncoder
from abstain.runtime.errors import InputError, require, warn
from abstain.runtime.messages import pluralize
from abstain.tables import splits as splitting
from abstain.tables.amounts import AmountReader, describe_amounts
from abstain.tables.answers import answers_in
from abstain.tables.checksums import file_checksum, is_repeat
from abstain.tables.columns import MOST_CATEGORIES
from abstain.tables.copies import find_copies, joined
from abstain.tables.delimited import Hints
from abstain.tables.files import FrameTable
from abstain.tables.kinds import KINDS
from abstain.tables.leaks import has_fractions, warn_of_groups, warn_of_leaks
from abstain.tables.marks import name_hashes
from abstain.tables.names import format_names, positions, respelt, select
from abstain.tables.privacy import MIN_ROWS
from abstain.tables.rates import MOST_VALUES
from abstain.tables.records import LabelledTable, class_names
from abstain.tables.schema import Schema
from abstain.tables.survey import ColumnSurvey

_SHOWN_CHARACTERS = 300


class Table(OwnData):
    """Your own table, with a row for each case and a column of labels.

    The file may have at most 4 GB, 500 million cells, 20,000 columns and 2,000 classes, and at most
    2 billion numbers after encoding. Rows are numbered in file order, and those of `test_path` come
    last.

    Args:
        seed: decides the split.
        path: a CSV, TSV, JSON Lines, Parquet or xlsx file.
        target: the column of labels. Rows with an empty label are left out, with a warning.
        drop: columns to leave out, as a list or with commas between them. Drop every column that is
            not known at the time of prediction. The name of a nested field or of a list drops all
            the columns that are made from it.
        types: the kind of some columns, as in `{zip: category}`: `number`, `category`, `date` or
            `text`. Such a column is kept even if it looks like an id.
        group_column: a column such as the patient or the customer. Rows with the same value stay on
            one side of the test split and of each fold. Shares of the table, intervals and
            certificates then count groups instead of rows.
        time_column: a column of dates or numbers. The latest rows become the test split. The folds
            validate on successive periods in the later half of the other rows, and each fold trains
            only on the rows before its period. `fit` stops if a class appears too late to be
            trained on.
        test_path: a labelled file to test on, instead of a share of `path`.
        test_size: the share of the rows to hold out for testing, stratified by class. With 0, all
            rows are trained on, and the reported figures are out-of-fold. Each row is then scored
            by one fold's models, which are usually a little worse than the whole ensemble. On the
            other hand, the epoch, the blend and the rule were chosen on those rows.
        folds: the number of cross-validation folds. With 1, a single network trains, which is the
            only way to train on several devices.
        val_size: with one fold, the share of the rows outside the test split to validate on.
        batch_size: by default it grows with the table, from 32 to 512.
        encoding: the file's text encoding, such as cp1250. It is needed only if the file is neither
            Unicode nor Windows-1252.
        sheet: the sheet of an xlsx file. By default it is the first that has the target column.
        decimal: the decimal mark, `.` or `,`. It is needed only if no cell shows whether 1,234 is a
            fraction or in the thousands.
        date_order: `dmy`, `mdy` or `ymd`. It is needed only if no cell shows how to read a date
            such as 01/02/2024.
        positive: for positive and unlabelled data, the labels to keep. `pu.positive` sets it.
        group_copies: whether copies of a row stay on one side of every split, unless the split is
            by time. Equal rows count as copies if they make up at least 1% of the table, are ten
            times as common as chance would make them, and nearly always have the same label.
        encoder: a pretrained encoder for the text columns: `NAME` or `NAME@REVISION` on the Hugging
            Face hub, or a folder. It must be a BERT, DistilBERT, MPNet, RoBERTa, XLM-RoBERTa or
            ModernBERT with safetensors weights. A text's embedding is the mean over its tokens. No
            code from the hub is run.
        min_rows: in how many rows, or groups, a category or an n-gram must occur for the model to
            keep it. This keeps rare values, such as names, out of the model's files. A column's
            least or greatest number is rounded unless as many share it. With 1, all are kept.
        frozen: false fine-tunes the encoder. `--finetune true` sets it.
    """

    class_rates = True  # whether the labels may be used to encode a category (target encoding)
    in_memory: FrameTable | None = None  # if set, it is read instead of the file at `path`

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
        min_rows: int = MIN_ROWS,
        frozen: bool | None = None,
    ) -> None:
        frozen = frozen is not False
        super().__init__(seed, batch_size, folds, val_size, 0 if test_path else test_size, frozen)
        if not (frozen or encoder):
            raise InputError("fine-tuning needs an encoder. Name one with --data.encoder.")
        for name, kind in (types or {}).items():
            require(kind in KINDS, f"data.types.{name}", f"one of {', '.join(KINDS)}", kind)
        require(min_rows >= 1, "data.min_rows", "at least 1", min_rows)
        if group_column and time_column:
            raise InputError(
                "rows cannot be split both by group and by time. Give one of --data.group_column "
                "and --data.time_column, or split them yourself and give --data.test_path."
            )
        self.paths = [Path(file) for file in (path, test_path) if file is not None]
        self.target = target
        self.drop = drop or []
        self.types = types or {}
        self.group_column = group_column
        self.time_column = time_column
        self.positive = positive
        self.hints = Hints(encoding, sheet, decimal, date_order, prefix="--data.")
        self.group_copies = group_copies
        self.encoder = encoder
        self.min_rows = min_rows

    def load(self) -> Corpus:
        sources = [self.in_memory or self.paths[0], *self.paths[1:]]
        files = [LabelledTable(x, self.target, self.hints, self.positive) for x in sources]
        main_file = files[0]
        roles = (self.drop, self.types, self.group_column, self.time_column)
        survey = ColumnSurvey(main_file, *roles, self.legacy_reading, self.expert_column)
        targets, classes = self._targets(files)
        if not self.legacy_reading and self.group_copies and not self.time_column:
            survey.find_copies(targets[main_file.rows])
        folded, how = self._split(main_file, survey, targets)
        classes, test_classes = self.finalise_classes(folded, targets, classes)
        if self.time_column and self.scheme.trains_every_class and not self.stored_split:
            _require_training_rows(targets[folded.splits.train], classes, self.time_column)

        use_class_rates = self.class_rates and not self.legacy_reading
        max_categories = MOST_VALUES if use_class_rates else MOST_CATEGORIES
        fitted = self._folds_to_fit(folded, torch.from_numpy(targets), classes)
        known = np.searchsorted(main_file.rows, fitted.known)
        groups = _joined_groups(survey)
        min_rows = 1 if self.keeps_rare_values else self.min_rows
        units = known if groups is None or min_rows == 1 else groups[known]
        columns = survey.fit_columns(known, max_categories, units, min_rows)
        schema = Schema(classes, [], "float32", columns=columns, target=main_file.target)
        schema = replace(schema, date_order=survey.parser.date_order, expert=survey.expert)
        amount_columns = describe_amounts(self.amount_columns, main_file, survey.parser)
        schema = replace(schema, amount_columns=amount_columns)
        typed = survey.typed[[column["name"] for column in columns]].set_axis(main_file.rows)
        test_tables = [
            file.typed(schema).set_axis(len(main_file.labels) + file.rows) for file in files[1:]
        ]
        typed = pd.concat([typed, *test_tables])
        encoded = TableFeatures(
            typed, columns, targets, fitted, self.encoder, units, min_rows, frozen=self.small
        )
        self.encoded = encoded
        encoded.encode_all(" and ".join(file.source for file in files), self.accelerator)
        self.features = torch.from_numpy(encoded.dense)
        train = folded.splits.train.numpy()
        repeat = self._repeats(files, survey, typed, targets, schema.text_columns)

        is_original = ~repeat[main_file.rows]
        measurements = [name for name in typed if has_fractions(typed[name])]
        cells = main_file.cells[is_original].drop(
            columns=[*filter(None, [survey.expert]), *schema.text_columns, *measurements]
        )
        grouping = (
            [] if self.group_column else warn_of_groups(cells, targets[main_file.rows][is_original])
        )
        features = encoded.dense[:, : encoded.width]
        warn_of_leaks(features, targets, train[~repeat[train]], columns, skip=grouping)

        heading = (
            f"{self.paths[0].name}: {pluralize(len(main_file.rows), 'row')}, "
            f"{len(classes)} classes in {schema.target!r} ({format_names(classes)})."
        )
        pretrained = [f"Pretrained: {self.encoder}, {self.encoder_use}."] if self.encoder else []
        group, doubt = self._groups(files, survey)
        weights = np.concatenate([file.sampling.weights for file in files])
        is_weighted = any(file.has_unequal_weights for file in files)
        schema = encoded.complete_schema(schema)
        return Corpus(
            self.paths[0].stem,
            torch.from_numpy(targets),
            folded.splits,
            schema,
            self.in_memory.checksum() if self.in_memory else file_checksum(self.paths),
            folds=folded.folds,
            notes=(
                heading,
                *survey.lines(columns, groups, min_rows),
                *pretrained,
                *_notes_on_copies(repeat[main_file.rows]),
                how,
            ),
            seen=encoded.row_hashes[folded.known[~repeat[folded.known]]],
            repeat=torch.from_numpy(repeat) if repeat.any() else None,
            test_classes=test_classes,
            amounts=self._amounts(files, survey, schema) if self.amount_columns else None,
            expert=_expert_answers(files, survey.expert, [*classes, *test_classes]),
            ngrams=encoded.ngrams,
            group=group,
            sampling_weight=torch.from_numpy(weights) if is_weighted else None,
            blanks=self._blanks(files, folded.splits.test.numpy()),
            doubt=doubt or files[-1].sampling.doubt,
            min_rows=min_rows,
            rounded_edges=encoded.rounded_edges(schema) if min_rows > 1 else None,
        )

    def raw_inputs(self, batches: list[Tensor]) -> Iterator[Tensor]:
        return (torch.from_numpy(self.encoded.raw(rows.numpy())) for rows in batches)

    def frozen_encoder(self) -> TextEncoder | None:
        return self.encoded.encoder

    def thumbnails(self, rows: Sequence[int]) -> dict[int, dict[str, str]]:
        if not self.corpus.schema.text_columns:
            return {}
        thumbnails = {}
        for row in rows:
            text = "\n".join(self.encoded.texts(row))
            if len(text) > _SHOWN_CHARACTERS:
                text = text[:_SHOWN_CHARACTERS] + "…"
            thumbnails[row] = {"text": text}
        return thumbnails

    def _folds_to_fit(self, folded: FoldSplits, targets: Tensor, classes: list[str]) -> FoldSplits:
        folds = tuple(self.splits_to_fit(fold, targets, classes) for fold in folded.folds)
        return FoldSplits(self.splits_to_fit(folded.splits, targets, classes), folds)

    def _amounts(self, files: list[LabelledTable], survey: ColumnSurvey, schema: Schema) -> Tensor:
        """Return each row's values in the columns that the costs depend on."""
        parts = [np.zeros((len(file.labels), len(self.amount_columns))) for file in files]
        for file, part in zip(files, parts, strict=True):
            typed = survey.typed if file is files[0] else file.typed(schema)
            reader = AmountReader(self.amount_columns, file.source, self.hints, schema)
            part[file.rows] = reader.read(file.cells, typed, file.file.semicolons)
        return torch.from_numpy(np.concatenate(parts))

    def _blanks(self, files: list[LabelledTable], test_rows: np.ndarray) -> Tensor | None:
        """Return how many rows without a label go with each row of the file that is tested on."""
        tested_file = files[-1]
        row_count = sum(len(file.labels) for file in files)
        rows = tested_file.rows + row_count - len(tested_file.labels)
        latest = np.isin(rows, test_rows) if self.time_column else None
        of_labelled = tested_file.sampling.blanks(tested_file.rows, latest)
        if of_labelled is None:
            return None
        blanks = np.zeros(row_count)
        blanks[rows] = of_labelled
        return torch.from_numpy(blanks)

    def _groups(
        self, files: list[LabelledTable], survey: ColumnSurvey
    ) -> tuple[Tensor | None, Doubt | None]:
        """Return the number of each row's group, or a doubt if the test file does not say."""
        if not survey.group:
            return None, None
        parts = [np.zeros(len(file.labels), np.int64) for file in files]
        for file, part in zip(files, parts, strict=True):
            (place,) = positions([survey.group], list(file.cells.columns))
            if place < 0:
                return None, lacking_groups(survey.group, Path(file.source).name)
            part[file.rows] = name_hashes(file.cells.iloc[:, place])
        return torch.from_numpy(pd.factorize(np.concatenate(parts))[0]), None

    def _targets(self, files: list[LabelledTable]) -> tuple[np.ndarray, list[str]]:
        """Return each row's class, or -1 where it has no label, and the names of the classes."""
        parts = [file.labels for file in files]
        if not self.legacy_reading:
            known = list(parts[0].unique())
            parts[1:] = [respelt(file.labels, known, file.source) for file in files[1:]]
        labels = pd.concat(parts, ignore_index=True)
        classes = class_names(labels[labels != ""])
        return pd.Index(classes).get_indexer(pd.Index(labels)), classes

    def _split(
        self, records: LabelledTable, survey: ColumnSurvey, targets: np.ndarray
    ) -> tuple[FoldSplits, str]:
        """Return the split of the rows, and a sentence that describes it."""
        rows = records.rows
        scheme = self.scheme
        groups = _joined_groups(survey)
        if survey.times is not None:
            masks = splitting.in_time(scheme, survey.times, targets[rows])
            how = "in order of time"
            units = pluralize(len(np.unique(survey.times)), "different time")
        elif groups is not None:
            masks = splitting.stratified(scheme, targets[rows], groups)
            how = "stratified" if survey.groups is None else "by group"
            units = pluralize(groups.max() + 1, "group")
        else:
            masks = splitting.stratified(scheme, targets[rows])
            how = "stratified"
            units = pluralize(len(rows), "row")
        test_rows = np.flatnonzero(targets[len(records.labels) :] >= 0) + len(records.labels)
        folded = number_folds(scheme, rows, masks, units, test_rows if len(test_rows) else None)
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
        repeat = np.zeros(len(targets), bool)
        main_rows = files[0].rows
        row_hashes = self.encoded.row_hashes
        if survey.copies is not None:
            repeat[main_rows] = is_repeat(survey.copies)
        for other in files[1:]:
            rows = len(files[0].labels) + other.rows
            copies = find_copies(typed, targets[typed.index], texts)
            if copies is not None:
                repeat[rows] = is_repeat(copies)[len(main_rows) :]
            copied = int(repeat[rows].sum())
            if copied:
                warn(
                    f"{other.source} has copies of other rows, which make the test figures look "
                    f"better than they are. Copies found: {copied:,}."
                )
            elif np.isin(row_hashes[rows], row_hashes[main_rows]).mean() > 0.5:
                warn(
                    f"most rows of {other.source} are training rows, so the test figures look "
                    "better than they are."
                )
        return repeat


def _require_training_rows(trained: np.ndarray, classes: list[str], time_column: str) -> None:
    """Refuse a split by time that only validates on some class."""
    late = [classes[number] for number in np.setdiff1d(np.arange(len(classes)), trained)]
    if late:
        raise InputError(
            f"in order of {time_column!r}, the first rows of {format_names(late)} are among the "
            "last to validate on, so no fold could train on them. Add later rows, or remove these "
            "rows. Or change --data.test_size: with a lower value the model trains on these rows, "
            "and with a higher one it is only tested on them."
        )


def _joined_groups(survey: ColumnSurvey) -> np.ndarray | None:
    """Return an id for each row that its group and its copies share, if there are any."""
    if survey.copies is None:
        return survey.groups
    return survey.copies if survey.groups is None else joined(survey.groups, survey.copies)


def _expert_answers(
    files: list[LabelledTable], expert: str | None, classes: list[str]
) -> Tensor | None:
    """Return the class in the column `expert` for each row, or None if there is no such column."""
    if not expert:
        return None
    parts = [np.zeros(len(file.labels), np.int64) for file in files]
    for file, part in zip(files, parts, strict=True):
        cells = select(file.cells, [expert], file.source)[expert]
        part[file.rows] = answers_in(cells, classes, file.source)
    return torch.from_numpy(np.concatenate(parts))


def _notes_on_copies(repeat: np.ndarray) -> list[str]:
    if not repeat.any():
        return []
    return [
        f"{repeat.sum():,} rows repeat earlier ones, far more than chance explains. Equal rows "
        "stay on one side of every split and fold, unless you give --data.group_copies false."
    ]
