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

_WORD_GAIN = 2.3  # at which a text's words weigh about as much as its many runs of characters
_TOPICS, _ROWS_A_TOPIC, _MOST_ROWS = 256, 8, 20_000


def text_encoder(schema: Schema) -> TextEncoder:
    """Build a saved model's encoder, still to be loaded."""
    assert schema.columns
    assert schema.text
    sentences = SentenceEncoder.from_config(x) if (x := schema.text["encoder"]) else None
    return TextEncoder(_places(schema.columns), schema.text["topics"], sentences)


def _places(columns: Sequence[Column]) -> list[TextPlace]:
    return [
        TextPlace(
            slice(own.start, own.start + column["slots"]),
            slice(own.start + column["slots"], own.stop),
            len(numbering(column["vocabulary"])),
        )
        for column, own in token_spans(columns)
    ]


class TrainingText:
    """Collects the text of all encoded rows, in order, without their padding."""

    def __init__(self, columns: Sequence[Column]) -> None:
        self.columns, self.places = [x for x, _ in token_spans(columns)], _places(columns)
        self._ngrams: list[list[Any]] = [[] for _ in self.places]
        self._tokens: list[list[np.ndarray]] = [[] for _ in self.places]

    def add(self, rows: np.ndarray) -> None:
        from scipy.sparse import csr_array

        for place, ngrams, tokens in zip(self.places, self._ngrams, self._tokens, strict=True):
            present = (own := rows[:, place.ngrams]) > 0
            ends = np.append(0, present.sum(1).cumsum()).astype(np.int32)
            values = np.ones(ends[-1], np.float32), own[present].astype(np.int32) - 1, ends
            ngrams.append(csr_array(values, (len(rows), place.known)))
            tokens.append(rows[:, place.tokens].astype(np.int32))

    def fit(self, known: np.ndarray, sentences: SentenceEncoder | None) -> tuple[TextEncoder, Any]:
        """Return an encoder that is fitted to the `known` rows, and all rows' weighted n-grams."""
        from scipy.sparse import csr_array, hstack, vstack
        from sklearn.preprocessing import normalize
        from sklearn.utils.extmath import randomized_svd

        rarity, blocks = (
            [np.zeros(1)],
            [csr_array((sum(x.shape[0] for x in self._ngrams[0]), 1), dtype="f4")],
        )
        for column, parts in zip(self.columns, self._ngrams, strict=True):
            block, grams = vstack(parts, "csr"), numbering(column["vocabulary"])
            parts.clear()
            gain = np.array([_WORD_GAIN if each[0] == WORD_MARK else 1 for each in grams])
            rarity.append(gain * (1 + np.log((1 + len(known)) / (1 + block[known].sum(0)))))
            block.data = rarity[-1].astype(np.float32)[block.indices]
            blocks.append(normalize(block, copy=False) if grams else block)
        weights = hstack(blocks, "csr")

        topics = max(1, min(_TOPICS, len(known) // _ROWS_A_TOPIC, weights.shape[1] - 1))
        some = weights[np.random.default_rng(0).permutation(known)[:_MOST_ROWS]]
        _, strength, basis = randomized_svd(some, topics, n_iter=2, random_state=0)
        encoder = TextEncoder(self.places, topics, sentences)
        encoder.rarity.copy_(torch.from_numpy(np.concatenate(rarity)))
        encoder.basis.copy_(torch.from_numpy(basis.T * (strength > 1e-3)))
        return encoder, weights

    def dense(self, encoder: TextEncoder, weights: Any, accelerator: str) -> list[np.ndarray]:
        """Return all rows' topics, and their embeddings of each column."""
        parts = [torch.nn.functional.normalize(torch.from_numpy(weights @ encoder.basis.numpy()))]
        if encoder.sentences:
            embedder = _TextEmbedder(encoder.sentences, accelerator)
            for tokens in map(np.concatenate, self._tokens):
                parts.append(embedder.embed(tokens, fingerprints(tokens)))
            encoder.cpu()
        return [each.numpy() for each in parts]


class _TextEmbedder(Embedder):
    samples = "texts"

    def __init__(self, encoder: SentenceEncoder, accelerator: str) -> None:
        super().__init__(accelerator)
        self.weights = fingerprints(each.numpy() for each in encoder.parameters()).tobytes()
        self.encoder = encoder.to(self.device)

    def key(self, items: np.ndarray, fingerprints: bytes) -> bytes:
        return self.weights + fingerprints

    def compute(self, items: np.ndarray) -> Tensor:
        return self.encoder(torch.from_numpy(items).to(self.device)).cpu()
