"""The inputs that a network trains on, from the typed columns of a user's table."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from abstain.data.splits import FoldSplits
from abstain.data.tabular.ngrams import TrainingText
from abstain.networks.sentences import SentenceEncoder, fetch
from abstain.networks.text import TextEncoder
from abstain.runtime.errors import InputError
from abstain.tables.checksums import fingerprints
from abstain.tables.columns import (
    MOST_CATEGORIES,
    Column,
    encode_values,
    spans,
    values_of,
    width,
)
from abstain.tables.rates import ClassRates
from abstain.tables.scales import quantile_edges, robust_scales, with_rounded_ends
from abstain.tables.schema import Schema
from abstain.tables.text import MOST_TOKENS, fit_vocabulary, token_width, warn_of_cuts

MOST_FEATURES = 2 * 10**9
_MAX_NGRAMS = 2**16
_MAX_LINEAR_WEIGHTS = 2**24  # of an ensemble's linear member: one for each n-gram and class
_CHUNK_ROWS = 4096
_ENCODING_FOLDS = 5


class TableFeatures:
    """Fits the encodings of text and of categories with many values, and encodes all rows.

    These encodings are learnt from the labels or from other rows, and are added to `columns`.

    Args:
        typed: the parsed cells, indexed by row number. Rows that it lacks have no label.
        encoder: the name of the pretrained text encoder, if any.
        units: for each training and validation row, the number of its group, or else its own.
        min_rows: in how many of those units an n-gram or an extreme value must occur.
        frozen: whether the texts are embedded here. If not, the inputs end with their tokens.
    """

    dense: np.ndarray  # the network's inputs, [N, F]
    row_hashes: np.ndarray  # the hash of each row, as `predict` encodes it
    _sentences: SentenceEncoder | None
    ngrams: Any = None
    encoder: TextEncoder | None = None

    def __init__(
        self,
        typed: pd.DataFrame,
        columns: list[Column],
        targets: np.ndarray,
        folded: FoldSplits,
        encoder: str | None,
        units: np.ndarray,
        min_rows: int,
        frozen: bool = True,
    ) -> None:
        self.frozen = frozen
        self.columns = columns
        self.folded = folded
        self.units = units
        self.min_rows = min_rows
        self.name = encoder
        self.size = len(targets)
        rows = typed.index.to_numpy()
        texts = [column for column in columns if column["kind"] == "text"]
        if encoder and not texts:
            raise InputError(
                "no column holds free text for the encoder. Name one, as in --data.types "
                "'{note: text}', or use --config table."
            )
        self.values: list[np.ndarray] = []
        self._rates: dict[str, ClassRates] = {}
        self._unknown: dict[str, dict[str, float]] = {}
        ngram_budget = _MAX_LINEAR_WEIGHTS // (targets.max() + 1) // max(1, len(texts))
        max_ngrams = min(_MAX_NGRAMS, ngram_budget)
        for column in columns:
            name = str(column["name"])
            cells = typed[name]
            values = values_of(cells, column)
            filler = "" if values.dtype == object else 0
            self.values.append(np.full(self.size, filler, values.dtype))
            self.values[-1][rows] = values
            if column["kind"] == "text":
                known_cells = cells.loc[folded.known]
                description, self._unknown[name] = fit_vocabulary(
                    known_cells, units, max_ngrams, min_rows
                )
                column.update(description)
            elif len(column.get("categories", ())) > MOST_CATEGORIES:
                self._rates[name] = ClassRates(self.values[-1], targets, folded.known)
                column.update(self._rates[name].description())
        self.width = sum(map(width, columns))
        if self.size * self.width > MOST_FEATURES:
            raise InputError(
                f"{self.size:,} rows of {self.width:,} features are over the limit of "
                f"{MOST_FEATURES:,} numbers. Use fewer rows, or --data.drop some columns."
            )
        self._sentences = None
        if encoder:
            self._sentences, tokenizer = fetch(encoder, MOST_TOKENS)
            for column in texts:
                column.update(tokenizer=tokenizer, tokens=MOST_TOKENS)
                if not frozen:
                    column["slots"] = 0

    def encode_all(self, source: str, accelerator: str) -> None:
        """Encode and hash all rows, and fit the text encoder if the table has text."""
        text = TrainingText(self.columns)
        cuts = Counter[str]()
        dense_width = self.width if self.frozen else self._raw_width
        self.dense = np.zeros((self.size, dense_width), "f4")
        self.row_hashes = np.zeros(self.size, "i8")
        for start in range(0, self.size, _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            encoded = self.raw(rows, cuts)
            self.dense[rows] = encoded[:, :dense_width]
            self.row_hashes[rows] = fingerprints(encoded)
            if self.frozen:
                text.add(encoded)
        warn_of_cuts(cuts, self.columns, source)
        self._encode_out_of_fold()
        if text.columns and self.frozen:
            self.encoder, self.ngrams = text.fit(self.folded.known, self._sentences)
            self.dense = np.hstack(
                [self.dense, *text.dense(self.encoder, self.ngrams, accelerator)]
            )

    def raw(self, rows: slice | np.ndarray, cuts: Counter[str] | None = None) -> np.ndarray:
        """Encode rows as `predict` does."""
        return encode_values([values[rows] for values in self.values], self.columns, cuts)

    def texts(self, row: int) -> list[str]:
        return [values[row] for values in self.values if values.dtype == object]

    def complete_schema(self, schema: Schema) -> Schema:
        """Return the schema with the shape and scaling of the inputs filled in."""
        train = self.folded.splits.train.numpy()
        column_features = self.dense[:, : self.width]
        mean, std = robust_scales(column_features, train)
        edges = quantile_edges(column_features, train, mean, std)
        text_width = self.dense.shape[1] - self.width
        edges = edges + [[]] * text_width
        config = self._sentences.config() if self._sentences else None
        if not self.frozen:
            mean = mean + [0.0] * text_width  # so that tokens reach the backbone unchanged
            std = std + [1.0] * text_width
            text = {"features": self.width, "tokens": MOST_TOKENS, "encoder": config}
            schema = replace(schema, encoder=self.name, text=text)
        elif self.encoder:
            topics = self.encoder.basis.shape[1]
            mean += self.dense[train[:_CHUNK_ROWS], self.width :].mean(0).tolist()
            # The encoder's outputs are unit vectors, so one scale suits all features of a vector.
            std = std + [2 / topics**0.5] * topics + [0.1] * (text_width - topics)
            schema = replace(
                schema,
                encoder=self.name,
                embedded_from=[self._raw_width],
                text={"features": self.width, "topics": topics, "encoder": config},
            )
        return replace(schema, input_shape=[len(mean)], mean=mean, std=std, edges=edges)

    def rounded_edges(self, schema: Schema) -> list[list[float]]:
        """Return the edges of the completed schema, without the columns' exact extremes."""
        train = self.folded.splits.train.numpy()
        units = self.units[self.folded.known.searchsorted(train)]
        return with_rounded_ends(schema, self.dense, train, units, self.min_rows)

    @property
    def _raw_width(self) -> int:
        return self.width + sum(map(token_width, self.columns))

    def _encode_out_of_fold(self) -> None:
        """Re-encode each training and validation row as if the encodings had not seen it."""
        for values, (column, span) in zip(self.values, spans(self.columns), strict=True):
            rates = self._rates.get(column["name"])
            unknown = self._unknown.get(column["name"])
            if rates:
                rates.out_of_fold(self.dense[:, span], self._encoding_folds())
            elif unknown:
                rows = [row for row in self.folded.known if values[row] in unknown]
                self.dense[rows, span.start] = [unknown[text] for text in values[rows]]

    def _encoding_folds(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield pairs of rows to fit on and rows to encode, for out-of-fold encoding.

        Each fold gives its training and validation rows. The rows that are in no validation split
        are then divided into folds of their own.
        """
        folds: Sequence[Any] = self.folded.folds or [self.folded.splits]
        yield from ((fold.train.numpy(), fold.val.numpy()) for fold in folds)
        never_validated = np.setdiff1d(self.folded.known, self.folded.splits.val)
        shuffled = np.random.default_rng(0).permutation(never_validated)
        for part in np.array_split(shuffled, _ENCODING_FOLDS):
            yield np.setdiff1d(never_validated, part), part
