"""The text of a training table: its sparse n-grams, and the encoder that is fitted to them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from abstain.data.embeddings import Embedder
from abstain.networks.sentences import SentenceEncoder
from abstain.networks.text import TextEncoder, TextPlace
from abstain.tables.checksums import fingerprints
from abstain.tables.columns import Column, token_spans
from abstain.tables.schema import Schema
from abstain.tables.text import WORD_MARK, numbering

# With this factor, a text's words weigh about as much as its far more numerous character n-grams.
_WORD_GAIN = 2.3
_MAX_TOPICS = 256
_ROWS_PER_TOPIC = 8
_MAX_SVD_ROWS = 20_000


def text_encoder(schema: Schema) -> TextEncoder:
    """Build the text encoder that a saved model's schema describes, without loading its weights."""
    assert schema.columns
    assert schema.text
    config = schema.text["encoder"]
    sentences = SentenceEncoder.from_config(config) if config else None
    return TextEncoder(_places(schema.columns), schema.text["topics"], sentences)


def _places(columns: Sequence[Column]) -> list[TextPlace]:
    """Return where each text column's n-grams and tokens are in an encoded row."""
    return [
        TextPlace(
            slice(span.start, span.start + column["slots"]),
            slice(span.start + column["slots"], span.stop),
            len(numbering(column["vocabulary"])),
        )
        for column, span in token_spans(columns)
    ]


class TrainingText:
    """Collects the text of all encoded rows, in order, without their padding."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns = [column for column, _ in token_spans(columns)]
        self.places = _places(columns)
        self._ngrams: list[list[Any]] = [[] for _ in self.places]
        self._tokens: list[list[np.ndarray]] = [[] for _ in self.places]

    def add(self, rows: np.ndarray) -> None:
        """Append the n-grams and tokens of these encoded rows."""
        from scipy.sparse import csr_array

        for place, ngrams, tokens in zip(self.places, self._ngrams, self._tokens, strict=True):
            ngram_ids = rows[:, place.ngrams]
            present = ngram_ids > 0
            row_offsets = np.append(0, present.sum(1).cumsum()).astype(np.int32)
            ones = np.ones(row_offsets[-1], np.float32)
            indices = ngram_ids[present].astype(np.int32) - 1
            ngrams.append(csr_array((ones, indices, row_offsets), (len(rows), place.known)))
            tokens.append(rows[:, place.tokens].astype(np.int32))

    def fit(self, known: np.ndarray, sentences: SentenceEncoder | None) -> tuple[TextEncoder, Any]:
        """Fit TF-IDF weights and a truncated SVD to the `known` rows.

        Returns the encoder, and the TF-IDF weights of all rows as a sparse matrix.
        """
        from scipy.sparse import csr_array, hstack, vstack
        from sklearn.preprocessing import normalize
        from sklearn.utils.extmath import randomized_svd

        row_count = sum(part.shape[0] for part in self._ngrams[0])
        idf = [np.zeros(1)]  # n-gram number 0 is padding
        blocks = [csr_array((row_count, 1), dtype="f4")]
        for column, parts in zip(self.columns, self._ngrams, strict=True):
            block = vstack(parts, "csr")
            grams = numbering(column["vocabulary"])
            parts.clear()
            gain = np.array([_WORD_GAIN if gram[0] == WORD_MARK else 1 for gram in grams])
            idf.append(gain * (1 + np.log((1 + len(known)) / (1 + block[known].sum(0)))))
            block.data = idf[-1].astype(np.float32)[block.indices]
            blocks.append(normalize(block, copy=False) if grams else block)
        weights = hstack(blocks, "csr")

        topics = max(1, min(_MAX_TOPICS, len(known) // _ROWS_PER_TOPIC, weights.shape[1] - 1))
        sample = weights[np.random.default_rng(0).permutation(known)[:_MAX_SVD_ROWS]]
        _, singular_values, basis = randomized_svd(sample, topics, n_iter=2, random_state=0)
        encoder = TextEncoder(self.places, topics, sentences)
        encoder.rarity.copy_(torch.from_numpy(np.concatenate(idf)))
        encoder.basis.copy_(torch.from_numpy(basis.T * (singular_values > 1e-3)))
        return encoder, weights

    def dense(self, encoder: TextEncoder, weights: Any, accelerator: str) -> list[np.ndarray]:
        """Return the SVD topics of all rows, and each text column's sentence embeddings, if any."""
        parts = [torch.nn.functional.normalize(torch.from_numpy(weights @ encoder.basis.numpy()))]
        if encoder.sentences:
            embedder = _TextEmbedder(encoder.sentences, accelerator)
            for tokens in map(np.concatenate, self._tokens):
                parts.append(embedder.embed(tokens, fingerprints(tokens)))
            encoder.cpu()
        return [part.numpy() for part in parts]


class _TextEmbedder(Embedder):
    samples = "texts"

    def __init__(self, encoder: SentenceEncoder, accelerator: str) -> None:
        super().__init__(accelerator)
        parameters = (parameter.numpy() for parameter in encoder.parameters())
        self.weights_hash = fingerprints(parameters).tobytes()
        self.encoder = encoder.to(self.device)

    def key(self, items: np.ndarray, fingerprints: bytes) -> bytes:
        return self.weights_hash + fingerprints

    def compute(self, items: np.ndarray) -> Tensor:
        return self.encoder(torch.from_numpy(items).to(self.device)).cpu()
