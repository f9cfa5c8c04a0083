"""Predicting the rows of a Dataset from Hugging Face's `datasets`, with a model of tensors."""

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

import pandas as pd

from abstain.data.hugging_face.pairs import Pairs
from abstain.data.samples import Samples, bands_of, collate
from abstain.deploy.inputs import InputBatch, InputReader
from abstain.deploy.run_model import RunModel
from abstain.runtime.errors import InputError
from abstain.tables.hugging_face import is_dataset, require_one_split

_ROWS_AT_ONCE = 32


class TensorModel(RunModel):
    """The model of a run whose inputs are no table. It reads a Dataset as its training did."""

    def reader(self, *arguments: Any, **options: Any) -> InputReader:
        reader = super().reader(*arguments, **options)
        settings = {field.name: getattr(reader, field.name) for field in fields(reader)}
        return _DatasetReader(**settings)


class _DatasetReader(InputReader):
    def batches(self, data: Any) -> Iterator[InputBatch]:
        return self._dataset_batches(data) if is_dataset(data) else super().batches(data)

    def _dataset_batches(self, dataset: Any) -> Iterator[InputBatch]:
        require_one_split(dataset)
        if not len(dataset):
            raise InputError("the Dataset has no rows.")
        pairs = Pairs(dataset, label=None)
        takes_rgb = self.schema.raw_shape[:-2] == [3]
        samples = Samples([pairs], None, None if takes_rgb else bands_of(pairs[0][0]))
        for start in range(0, len(pairs), _ROWS_AT_ONCE):
            rows = pd.RangeIndex(start, min(start + _ROWS_AT_ONCE, len(pairs)))
            collated = collate([samples[row] for row in rows])
            if isinstance(collated, InputError):
                raise collated
            for batch in super().batches(collated[0]):
                yield replace(batch, index=batch.index + start)
