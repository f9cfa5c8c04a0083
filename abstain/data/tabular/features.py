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
from abstain.tables.scales import quantile_edges, robust_scales
from abstain.tables.schema import Schema
from abstain.tables.text import MOST_TOKENS, fit_vocabulary, token_width, warn_of_cuts

MOST_FEATURES = 2 * 10**9
_MOST_NGRAMS, _MOST_WEIGHTS = 2**16, 2**24  # the latter in the linear member
_AT_ONCE, _PARTS = 4096, 5


class TableFeatures:
    """Completes the `columns` with what takes labels or other rows to learn, and encodes all rows.

    Args:
        typed: the parsed cells, under the numbers of their rows. Other rows have no label.
        encoder: the pretrained one for text, if any.
    """

    dense: np.ndarray  # the network's inputs, [N, F]
    prints: np.ndarray  # the fingerprints of the rows as `predict` encodes them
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
    ) -> None:
        self.columns, self.folded, self.name = columns, folded, encoder
        rows, self.size = typed.index.to_numpy(), len(targets)
        texts = [column for column in columns if column["kind"] == "text"]
        if encoder and not texts:
            raise InputError(
                "no column holds free text for the encoder. Name one, as in --data.types "
                "'{note: text}', or use --config table."
            )
        self.values: list[np.ndarray] = []
        self._rates: dict[str, ClassRates] = {}
        self._unknown: dict[str, dict[str, float]] = {}
        most = min(_MOST_NGRAMS, _MOST_WEIGHTS // (targets.max() + 1) // max(1, len(texts)))
        for column in columns:
            cells = typed[name := str(column["name"])]
            own = values_of(cells, column)
            self.values.append(np.full(self.size, "" if own.dtype == object else 0, own.dtype))
            self.values[-1][rows] = own
            if column["kind"] == "text":
                description, self._unknown[name] = fit_vocabulary(cells.loc[folded.known], most)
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
        self._sentences, tokenizer = fetch(encoder, MOST_TOKENS) if encoder else (None, None)
        for column in texts if encoder else ():
            column.update(tokenizer=tokenizer, tokens=MOST_TOKENS)

    def encode_all(self, source: str, accelerator: str) -> None:
        text, cuts = TrainingText(self.columns), Counter[str]()
        self.dense, self.prints = np.zeros((self.size, self.width), "f4"), np.zeros(self.size, "i8")
        for start in range(0, self.size, _AT_ONCE):
            rows = slice(start, start + _AT_ONCE)
            encoded = self.raw(rows, cuts)
            self.dense[rows], self.prints[rows] = encoded[:, : self.width], fingerprints(encoded)
            text.add(encoded)
        warn_of_cuts(cuts, self.columns, source)
        self._hide_own_rows()
        if text.columns:
            self.encoder, self.ngrams = text.fit(self.folded.known, self._sentences)
            self.dense = np.hstack(
                [self.dense, *text.dense(self.encoder, self.ngrams, accelerator)]
            )

    def raw(self, rows: slice | np.ndarray, cuts: Counter[str] | None = None) -> np.ndarray:
        """Encode rows as `predict` does."""
        return encode_values([each[rows] for each in self.values], self.columns, cuts)

    def texts(self, row: int) -> list[str]:
        return [each[row] for each in self.values if each.dtype == object]

    def described(self, schema: Schema) -> Schema:
        """Add the inputs' shape and scaling to the schema."""
        train, own = self.folded.splits.train.numpy(), self.dense[:, : self.width]
        mean, std = robust_scales(own, train)
        edges = quantile_edges(own, train, mean, std)
        if self.encoder:  # whose outputs are unit vectors, so one scale suits all
            more, topics = self.dense.shape[1] - self.width, self.encoder.basis.shape[1]
            mean += self.dense[train[:_AT_ONCE], self.width :].mean(0).tolist()
            std, edges = (
                std + [2 / topics**0.5] * topics + [0.1] * (more - topics),
                edges + [[]] * more,
            )
            config = self._sentences.config() if self._sentences else None
            schema = replace(
                schema,
                encoder=self.name,
                embedded_from=[self.width + sum(map(token_width, self.columns))],
                text={"features": self.width, "topics": topics, "encoder": config},
            )
        return replace(schema, input_shape=[len(mean)], mean=mean, std=std, edges=edges)

    def _hide_own_rows(self) -> None:
        """Give each row to learn from the features that it would have as a new one."""
        for values, (column, place) in zip(self.values, spans(self.columns), strict=True):
            if rates := self._rates.get(column["name"]):
                rates.out_of_fold(self.dense[:, place], self._parts())
            elif unknown := self._unknown.get(column["name"]):
                rows = [row for row in self.folded.known if values[row] in unknown]
                self.dense[rows, place.start] = [unknown[text] for text in values[rows]]

    def _parts(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each fold's rows to train and validate on, and folds of any that never validate."""
        folds: Sequence[Any] = self.folded.folds or [self.folded.splits]
        yield from ((fold.train.numpy(), fold.val.numpy()) for fold in folds)
        rest = np.setdiff1d(self.folded.known, self.folded.splits.val)
        for part in np.array_split(np.random.default_rng(0).permutation(rest), _PARTS):
            yield np.setdiff1d(rest, part), part
