"""Classification tables of the UCI Machine Learning Repository."""

import hashlib
from collections.abc import Iterator

import pandas as pd
import torch
from torch import Tensor

from abstain.data.loader import take
from abstain.data.module import Corpus, DataModule
from abstain.data.public.uci_files import Source, canonical, locate
from abstain.data.scaling import moments
from abstain.data.splits import split_rows
from abstain.runtime.errors import InputError, require, unknown_name, warn
from abstain.runtime.messages import pluralize
from abstain.tables.checksums import fingerprints
from abstain.tables.columns import Column, encode, fit_column
from abstain.tables.delimited import Hints
from abstain.tables.parser import ColumnParser, holds_numbers
from abstain.tables.schema import Schema


class UCI(DataModule):
    """A classification table from the UCI Machine Learning Repository.

    Missing numbers are filled with the median. Other columns are one-hot encoded, with up to 200
    values each. Rows with no label are left out, with a warning.

    Args:
        name: "vehicle", "satimage" or "yeast", which ship in the package, or any UCI id, which is
            downloaded. The ids 149, 146 and 110 name the shipped files, since the repository's own
            CSV of 149 has a shifted row.
        target: the column of labels. It is needed if the table has several targets, or if you have
            saved the file yourself. In such a file, all other columns are features.
        batch_size: the number of rows in a training batch, over all devices.
        val_size: the share of the rows, after the test rows are taken out, to validate on.
        test_size: the share of the rows to test on.
        timeout: the seconds that the whole download may take.
    """

    small = True

    def __init__(
        self,
        seed: int,
        name: int | str,
        target: str | None = None,
        batch_size: int = 128,
        val_size: float = 0.2,
        test_size: float = 0.2,
        timeout: float = 60.0,
    ) -> None:
        super().__init__(seed, batch_size, val_size=val_size, test_size=test_size)
        require(timeout > 0, "data.timeout", "above 0 seconds", timeout)
        self.table = canonical(name)
        self.target = target
        self.timeout = timeout
        self.val_size = val_size
        self.test_size = test_size

    def load(self) -> Corpus:
        source = locate(self.table, self.timeout)
        table, labels = _read(source, self.target)
        codes, classes = pd.factorize(labels, sort=True)
        splits = split_rows(len(table), self.seed, self.val_size, self.test_size)
        splits = self.keep_split(splits).splits
        kinds = {
            name: "number" if holds_numbers(table[name]) else "category" for name in table.columns
        }
        table = ColumnParser(str(source.path), Hints()).typed(
            table.set_axis(table.index + 2), kinds
        )
        names = [str(name) for name in classes]
        targets = torch.tensor(codes)
        fitted_rows = self.splits_to_fit(splits, targets, names).train
        train = table.iloc[fitted_rows.numpy()]
        columns = [
            _without_preprocessing(fit_column(name, kinds[name], train[name])) for name in kinds
        ]
        self.features = torch.from_numpy(encode(table, columns))
        mean, std = moments([self.features[fitted_rows]])
        schema = Schema(names, [len(mean)], "float32", mean, std, columns, str(labels.name))
        checksum = hashlib.sha256(source.path.read_bytes()).hexdigest()
        seen = fingerprints(self.features[torch.cat(splits[:2])].numpy())
        return Corpus(source.name, targets, splits, schema, checksum, seen=seen)

    def read(self, batches: list[Tensor], training: bool) -> Iterator[Tensor]:
        return iter(take(self.features, batches, self.device))


def _without_preprocessing(column: Column) -> Column:
    """Turn off a numeric column's offset and missing-value flag, as the paper only standardises."""
    if column["kind"] == "category":
        return column
    return column | {"parts": [part | {"offset": 0.0} for part in column["parts"]], "gaps": False}


def _read(source: Source, target: str | None) -> tuple[pd.DataFrame, pd.Series]:
    """Return the features and the labels of the rows that have a label."""
    try:
        table = pd.read_csv(source.path, low_memory=False)
    except ValueError as error:
        raise InputError(
            f"{source.path} is corrupt ({str(error).strip()}). Delete it to fetch it again."
        ) from None
    if target is None:
        if len(source.targets) != 1:
            choices = ", ".join(source.targets or table.columns)
            raise InputError(f"name the target of {source.path} with --data.target: {choices}.")
        target = source.targets[0]
    if target not in table:
        raise unknown_name(f"target column of {source.path}", target, table.columns)

    unlabelled = table[target].isna().sum()
    if unlabelled:
        warn(
            f"left out of {source.name} because {target} is empty: {pluralize(unlabelled, 'row')}."
        )
    table = table.dropna(subset=target)
    labels = table[target].convert_dtypes()
    if pd.api.types.is_float_dtype(labels):
        raise InputError(
            f"{target} in {source.name} holds fractions, so it names no classes. "
            "Choose a classification table, or another column with --data.target."
        )
    features = table.drop(columns=[target, *source.targets, *source.others], errors="ignore")
    if features.empty:
        raise InputError(f"{source.path} has no features or no rows. Delete it to fetch it again.")
    return features, labels
