"""Any data set as labelled positives and unlabelled rows."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from abstain.config.sections import PURule
from abstain.data.loader import derived_seed
from abstain.data.module import Corpus, DataModule, DataView
from abstain.data.splits import Splits
from abstain.runtime.errors import InputError, require, warn
from abstain.runtime.messages import pluralize
from abstain.tables.names import find_classes

_FEW_TO_VALIDATE = 20


class PUData(DataView):
    """PU data, in which row n is unlabelled and row N + n is the same one as a labelled positive.

    So the unlabelled rows are the whole population, as the risks need, although a user's own
    unknowns lack the positives that have been found.
    """

    def __init__(self, source: DataModule, rule: PURule) -> None:
        super().__init__(source)
        self.rule = rule

    def load(self) -> Corpus:
        corpus, rule = super().load(), self.rule
        self._rows = len(corpus.targets)
        numbers = find_classes(rule.names, corpus.schema.classes)
        positive = torch.isin(corpus.targets, torch.tensor(numbers))
        labelled = self._keep(positive, rule.labelled, "labelled") if rule.labelled else positive
        others = self._keep(~positive, rule.negatives, "negatives") if rule.negatives else None

        def both(rows: Tensor) -> Tensor:
            return torch.cat(
                [rows if others is None else rows[others[rows]], rows[labelled[rows]] + self._rows]
            )

        def split(own: Splits) -> Splits:
            train = both(own.train)
            train = train[torch.randperm(len(train), generator=self._generator("order"))]
            return Splits(train, both(own.val), own.test if rule.labelled else both(own.test))

        targets = torch.arange(2 * self._rows) // self._rows
        if rule.labelled:
            targets[corpus.splits.test] = positive[corpus.splits.test].long()
        splits, folds = split(corpus.splits), tuple(map(split, corpus.folds))
        found = self._check(targets, splits, folds)
        self._positives_a_batch = min(found, self.batch_size)
        name = " or ".join(corpus.schema.classes[number] for number in numbers)
        note = f"{pluralize(found, 'labelled positive')} to train on, and a prior of {rule.prior}."
        return replace(
            corpus,
            targets=targets,
            splits=splits,
            folds=folds,
            schema=replace(corpus.schema, classes=[f"not {name}", name]),
            notes=(*corpus.notes, note),
            estimated=("val",) if rule.labelled else ("val", "test"),
            departures=corpus.departures if rule.labelled else (),  # they speak of the test set
            posterior=None,
            repeat=None if corpus.repeat is None else corpus.repeat.repeat(2),
            test_classes=(),
            source_row=torch.arange(self._rows).repeat(2),
        )

    def read(self, batches: list[Tensor], training: bool) -> Iterator[Tensor]:
        return super().read([rows % self._rows for rows in batches], training)

    def raw_inputs(self, batches: list[Tensor]) -> Iterator[Tensor]:
        return super().raw_inputs([rows % self._rows for rows in batches])

    def split_training_rows(self, rows: Tensor) -> tuple[Tensor, tuple[Tensor, int]]:
        """Let labelled positives join every batch, since the risk needs both kinds of row."""
        labelled = self.corpus.targets[rows] == 1
        if labelled.all() or not labelled.any():
            raise InputError("a stage lacks labelled positives, or all other rows. Label more.")
        return rows[~labelled], (rows[labelled], self._positives_a_batch)

    def thumbnails(self, rows: Sequence[int]) -> dict[int, dict[str, str]]:
        made = super().thumbnails([row % self._rows for row in rows])
        return {row: made[row % self._rows] for row in rows if row % self._rows in made}

    def epoch_rows(self, rows: int) -> int:
        """Give a few true negatives as many steps as the unlabelled rows would get."""
        source = self.source
        return source.epoch_rows(len(source.corpus.splits.train) if self.rule.negatives else rows)

    def _keep(self, among: Tensor, number: int, key: str) -> Tensor:
        """Choose so many of the training rows, and the same share of the validation rows."""
        train, val, _ = self.source.corpus.splits
        val = val[~torch.isin(val, train)]
        kept, available = torch.zeros_like(among), int(among[train].sum())
        require(number <= available, f"pu.{key}", f"at most the {available:,} there are", number)
        for rows, size in ((train, number), (val, -(-number * len(val) // len(train)))):
            rows = rows[among[rows]]
            kept[rows[torch.randperm(len(rows), generator=self._generator(key))[:size]]] = True
        return kept

    def _generator(self, purpose: str) -> torch.Generator:
        return torch.Generator().manual_seed(derived_seed(self.seed, purpose))

    def _check(self, targets: Tensor, splits: Splits, folds: Sequence[Splits]) -> int:
        """Check the splits and the prior, and return the number of positives to train on."""
        for rows in (rows for each in folds or [splits] for rows in each if len(rows)):
            if len(targets[rows].unique()) < 2:
                raise InputError(
                    "a split or fold lacks labelled positives, or all other rows. Label more, or "
                    "lower --data.folds."
                )
        unlabelled, found = targets[splits.train].bincount().tolist()
        if not self.rule.negatives and found / unlabelled > 1.02 * self.rule.prior:
            raise InputError(
                f"pu.prior is {self.rule.prior}, but {found / unlabelled:.1%} of the rows are "
                "labelled positive already. Give the share of all rows that is truly positive, "
                "labelled or not."
            )
        if (validating := int(targets[splits.val].sum())) < _FEW_TO_VALIDATE:
            warn(f"the epoch and the threshold rest on only {pluralize(validating, 'positive')}.")
        return int(found)
