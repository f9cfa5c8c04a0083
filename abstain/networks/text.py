"""The frozen encoder of a table with text."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.networks.sentences import SentenceEncoder


class TextPlace(NamedTuple):
    """Where a text column's numbers are in an encoded row, and how many n-grams it knows."""

    ngrams: slice
    tokens: slice
    known: int


class TextEncoder(nn.Module):
    """Turns an encoded row into [features, topics, embeddings, n-grams, their weights].

    An n-gram's weight is its `rarity`, with each text scaled to unit length. The topics are the
    main directions of those weights (latent semantic analysis). Networks read all before the
    n-grams. Here these are numbered over all columns, and 0 is padding.
    """

    rarity: Tensor
    basis: Tensor

    def __init__(
        self, places: Sequence[TextPlace], topics: int, sentences: SentenceEncoder | None
    ) -> None:
        super().__init__()
        self.places, self.sentences = places, sentences
        count = 1 + sum(place.known for place in places)
        self.register_buffer("rarity", torch.zeros(count))
        self.register_buffer("basis", torch.zeros(count, topics))

    def embed(self, rows: Tensor) -> Tensor:
        numbers, weights, first = [], [], 0
        for place in self.places:
            own = rows[:, place.ngrams].long()
            numbers.append(torch.where(own > 0, own + first, 0))
            weights.append(F.normalize(self.rarity[numbers[-1]]))
            first += place.known
        ngrams = torch.cat([*(each.to(rows.dtype) for each in numbers), *weights], 1)
        parts = [
            rows[:, : self.places[0].ngrams.start],
            F.normalize(weighted_sum(self.basis, ngrams)),
        ]
        if self.sentences:
            parts += [self.sentences(rows[:, place.tokens]) for place in self.places]
        return torch.cat([*parts, ngrams], 1)


def weighted_sum(table: Tensor, ngrams: Tensor) -> Tensor:
    """Sum the rows of `table` that the first half of `ngrams` names, weighted by the second."""
    half = ngrams.shape[1] // 2
    numbers, weights = ngrams[:, :half].long(), ngrams[:, half:]
    if torch.compiler.is_exporting():  # where a bag would become a loop
        return (weights[:, None] @ F.embedding(numbers, table))[:, 0]
    return F.embedding_bag(numbers, table, mode="sum", per_sample_weights=weights.contiguous())
