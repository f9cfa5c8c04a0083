"""The frozen encoder of a table with text."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.networks.sentences import SentenceEncoder


class TextPlace(NamedTuple):
    """A text column's n-gram and token positions in an encoded row, and its vocabulary size."""

    ngrams: slice
    tokens: slice
    known: int


class TextEncoder(nn.Module):
    """Turns an encoded row into [features, topics, embeddings, n-grams, their weights].

    An n-gram's weight is its inverse document frequency (the `rarity` buffer), and each text's
    weights are scaled to unit length. The topics are the main directions of those weights (latent
    semantic analysis). Networks read only the part before the n-grams. In the output, n-gram ids
    are unique across all text columns, and 0 is padding.
    """

    rarity: Tensor
    basis: Tensor

    def __init__(
        self, places: Sequence[TextPlace], topics: int, sentences: SentenceEncoder | None
    ) -> None:
        super().__init__()
        self.places = places
        self.sentences = sentences
        count = 1 + sum(place.known for place in places)
        self.register_buffer("rarity", torch.zeros(count))
        self.register_buffer("basis", torch.zeros(count, topics))

    def embed(self, rows: Tensor) -> Tensor:
        ids_by_column = []
        weights = []
        offset = 0
        for place in self.places:
            local_ids = rows[:, place.ngrams].long()
            global_ids = torch.where(local_ids > 0, local_ids + offset, 0)
            ids_by_column.append(global_ids)
            weights.append(F.normalize(self.rarity[global_ids]))
            offset += place.known
        ngrams = torch.cat([*(ids.to(rows.dtype) for ids in ids_by_column), *weights], 1)
        parts = [
            rows[:, : self.places[0].ngrams.start],
            F.normalize(weighted_sum(self.basis, ngrams)),
        ]
        if self.sentences:
            parts += [self.sentences(rows[:, place.tokens]) for place in self.places]
        return torch.cat([*parts, ngrams], 1)


def weighted_sum(table: Tensor, ngrams: Tensor) -> Tensor:
    """Return a weighted sum of rows of `table` for each row of `ngrams`.

    The first half of the columns of `ngrams` holds row indices, and the second half their weights.
    """
    count = ngrams.shape[1] // 2
    ids = ngrams[:, :count].long()
    weights = ngrams[:, count:]
    if torch.compiler.is_exporting():  # `embedding_bag` would be exported as a loop
        return (weights[:, None] @ F.embedding(ids, table))[:, 0]
    return F.embedding_bag(ids, table, mode="sum", per_sample_weights=weights.contiguous())
