"""A table whose columns are encoded as in an earlier run, so that its weights suit it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from abstain.data.loader import take
from abstain.data.module import Corpus, DataView
from abstain.data.tabular.table import Table
from abstain.runtime.errors import InputError
from abstain.tables.checksums import fingerprints
from abstain.tables.columns import encode, kinds_of
from abstain.tables.names import format_names
from abstain.tables.records import LabelledTable
from abstain.tables.schema import Schema


class InheritedColumns(DataView):
    """The rows, labels and split of `table`, with the categories and scaling of `earlier`.

    A table learns its encodings from its own rows, so other rows would give other features.
    """

    def __init__(self, table: Table, earlier: Schema) -> None:
        super().__init__(table)
        self.table = table
        self.earlier = earlier
        self._features: Tensor | None = None  # None if the table's own are encoded alike

    def load(self) -> Corpus:
        corpus = super().load()
        current = corpus.schema
        if corpus.folds or current.columns == self.earlier.columns:  # an ensemble is refused later
            return corpus
        self._require_same_columns(current)
        features = self._encode()
        self._features = torch.from_numpy(features)
        learnt = torch.cat([corpus.splits.train, corpus.splits.val])
        if corpus.repeat is not None:
            learnt = learnt[~corpus.repeat[learnt]]
        schema = replace(
            self.earlier, classes=current.classes, target=current.target, expert=current.expert
        )
        note = "The columns are encoded as in the earlier run, so a new category counts as unseen."
        return replace(
            corpus,
            schema=schema,
            seen=fingerprints(features[learnt.numpy()]),
            notes=(*corpus.notes, note),
        )

    def read(self, batches: list[Tensor], training: bool) -> Iterator[Tensor]:
        if self._features is None:
            return super().read(batches, training)
        return iter(take(self._features, batches, self.device))

    def raw_inputs(self, batches: list[Tensor]) -> Iterator[Tensor]:
        features = self._features
        if features is None:
            return super().raw_inputs(batches)
        return (features[rows] for rows in batches)

    def _require_same_columns(self, current: Schema) -> None:
        kinds = kinds_of(current.columns or [])
        earlier_kinds = kinds_of(self.earlier.columns or [])
        differing = [
            name
            for name in {**earlier_kinds, **kinds}
            if kinds.get(name) != earlier_kinds.get(name)
        ]
        if differing:
            raise InputError(
                "the run of --init_from was trained on other columns: it differs in "
                f"{format_names(differing)}. Match its columns with --data.drop and --data.types."
            )
        if current.text_columns:
            texts = format_names(current.text_columns)
            raise InputError(
                f"the run of --init_from has learnt the vocabulary of {texts} from other rows, so "
                "its weights do not suit these. Leave out --init_from."
            )

    def _encode(self) -> np.ndarray:
        """Read the table's files as the earlier run's `predict` would. Unlabelled rows are 0."""
        table = self.table
        parts = []
        for source in (table.in_memory or table.paths[0], *table.paths[1:]):
            file = LabelledTable(source, table.target, table.hints, table.positive)
            labelled = encode(file.typed(self.earlier), self.earlier.columns or [])
            part = np.zeros((len(file.labels), labelled.shape[1]), np.float32)
            part[file.rows] = labelled
            parts.append(part)
        return np.concatenate(parts)
