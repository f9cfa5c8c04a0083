"""Turns any data set into positive-unlabelled (PU) data."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor

from abstain.config.sections import PURule
from abstain.data.loader import derived_seed
from abstain.data.module import Corpus, DataModule, DataView
from abstain.data.splits import Splits
from abstain.runtime.errors import InputError, require, warn
from abstain.runtime.messages import pluralize
from abstain.tables.names import find_classes

_MIN_VALIDATION_POSITIVES = 20


class PUData(DataView):
    """A positive-unlabelled view of a data set with N rows.

    Row n is the unlabelled copy of a source row, and row N + n is its copy as a labelled positive.
    The PU risks need the unlabelled rows to be the whole population. So they include the labelled
    positives, which the unlabelled part of a user's data does not.
    """

    def __init__(self, source: DataModule, rule: PURule) -> None:
        super().__init__(source)
        self.rule = rule

    def load(self) -> Corpus:
        corpus = super().load()
        rule = self.rule
        self._source_size = len(corpus.targets)
        positive_classes = find_classes(rule.names, corpus.schema.classes)
        positive = torch.isin(corpus.targets, torch.tensor(positive_classes))
        labelled = positive
        if rule.labelled:
            labelled = self._sample_mask(positive, rule.labelled, "labelled")
        negatives = None
        if rule.negatives:
            negatives = self._sample_mask(~positive, rule.negatives, "negatives")

        def pu_rows(rows: Tensor) -> Tensor:
            unlabelled = rows if negatives is None else rows[negatives[rows]]
            return torch.cat([unlabelled, rows[labelled[rows]] + self._source_size])

        def pu_splits(source_splits: Splits) -> Splits:
            train = pu_rows(source_splits.train)
            train = train[torch.randperm(len(train), generator=self._generator("order"))]
            val = pu_rows(source_splits.val)
            test = source_splits.test if rule.labelled else pu_rows(source_splits.test)
            return Splits(train, val, test)

        targets = torch.arange(2 * self._source_size) // self._source_size
        if rule.labelled:
            targets[corpus.splits.test] = positive[corpus.splits.test].long()
        splits = pu_splits(corpus.splits)
        folds = tuple(map(pu_splits, corpus.folds))
        positive_count = self._check(targets, splits, folds)
        self._positives_per_batch = min(positive_count, self.batch_size)
        name = " or ".join(corpus.schema.classes[number] for number in positive_classes)
        note = (
            f"{pluralize(positive_count, 'labelled positive')} to train on, "
            f"and a prior of {rule.prior}."
        )
        return replace(
            corpus,
            targets=targets,
            splits=splits,
            folds=folds,
            schema=replace(corpus.schema, classes=[f"not {name}", name]),
            notes=(*corpus.notes, note),
            estimated=("val",) if rule.labelled else ("val", "test"),
            departures=corpus.departures if rule.labelled else (),  # they describe the test set
            posterior=None,
            repeat=None if corpus.repeat is None else corpus.repeat.repeat(2),
            group=None if corpus.group is None else corpus.group.repeat(2),
            sampling_weight=None,
            blanks=None if corpus.blanks is None else corpus.blanks.repeat(2),
            test_classes=(),
            source_row=torch.arange(self._source_size).repeat(2),
        )

    def read(self, batches: list[Tensor], training: bool) -> Iterator[Tensor]:
        return super().read([rows % self._source_size for rows in batches], training)

    def raw_inputs(self, batches: list[Tensor]) -> Iterator[Tensor]:
        return super().raw_inputs([rows % self._source_size for rows in batches])

    def split_training_rows(self, rows: Tensor) -> tuple[Tensor, tuple[Tensor, int]]:
        """Let labelled positives join every batch, since the risk needs both kinds of row.

        A batch gets all the positives, or `batch_size` of them if there are more.
        """
        labelled = self.corpus.targets[rows] == 1
        if labelled.all() or not labelled.any():
            raise InputError(
                "a stage lacks either labelled positives or unlabelled rows, and needs both. "
                "Label more positives."
            )
        return rows[~labelled], (rows[labelled], self._positives_per_batch)

    def thumbnails(self, rows: Sequence[int]) -> dict[int, dict[str, str]]:
        size = self._source_size
        thumbnails = super().thumbnails([row % size for row in rows])
        return {row: thumbnails[row % size] for row in rows if row % size in thumbnails}

    def epoch_rows(self, rows: int) -> int:
        """Return the size of an epoch, which does not shrink when `pu.negatives` is set.

        The few true negatives thus get as many steps as the unlabelled rows would have.
        """
        source = self.source
        return source.epoch_rows(len(source.corpus.splits.train) if self.rule.negatives else rows)

    def _sample_mask(self, eligible: Tensor, number: int, key: str) -> Tensor:
        """Return a mask of `number` random `eligible` training rows.

        The mask also has validation rows, in proportion to the size of the validation split.
        """
        train, val, _ = self.source.corpus.splits
        val = val[~torch.isin(val, train)]
        kept = torch.zeros_like(eligible)
        available = int(eligible[train].sum())
        require(number <= available, f"pu.{key}", f"at most the {available:,} there are", number)
        val_number = -(-number * len(val) // len(train))  # rounded up
        for rows, size in ((train, number), (val, val_number)):
            rows = rows[eligible[rows]]
            order = torch.randperm(len(rows), generator=self._generator(key))
            kept[rows[order[:size]]] = True
        return kept

    def _generator(self, purpose: str) -> torch.Generator:
        return torch.Generator().manual_seed(derived_seed(self.seed, purpose))

    def _check(self, targets: Tensor, splits: Splits, folds: Sequence[Splits]) -> int:
        """Check the splits and the prior, and return the number of positives to train on."""
        for rows in chain.from_iterable(folds or [splits]):
            if len(rows) and len(targets[rows].unique()) < 2:
                raise InputError(
                    "a split or fold lacks either labelled positives or unlabelled rows, and needs "
                    "both. Label more positives, or lower --data.folds."
                )
        unlabelled, positives = targets[splits.train].bincount().tolist()
        if not self.rule.negatives and positives / unlabelled > 1.02 * self.rule.prior:
            raise InputError(
                f"pu.prior is {self.rule.prior}, but {positives / unlabelled:.1%} of the rows are "
                "labelled positive already. Give the share of all rows that is truly positive, "
                "labelled or not."
            )
        val_positives = int(targets[splits.val].sum())
        if val_positives < _MIN_VALIDATION_POSITIVES:
            count_text = pluralize(val_positives, "positive")
            warn(
                f"the validation split has only {count_text}, so the choice of the epoch and the "
                "threshold is noisy."
            )
        return int(positives)
