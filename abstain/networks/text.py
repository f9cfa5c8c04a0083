"""The networks for a table with text: the frozen encoder, and the backbone that is fine-tuned."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.losses.numerics import soft_clip
from abstain.networks.encoders import PretrainedBackbone
from abstain.networks.sentences import SentenceEncoder, fetch
from abstain.runtime.errors import InputError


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


class PretrainedText(PretrainedBackbone):
    """A pretrained text encoder, for fine-tuning. `data.encoder` names it.

    It maps rows of [features, tokens] to [features, embeddings]. All text columns share it.

    Args:
        text_schema: the `text` of the data's schema.
    """

    def __init__(self, encoder: str | None, text_schema: dict[str, Any] | None) -> None:
        super().__init__()
        if not (encoder and text_schema and "tokens" in text_schema):
            raise InputError("the pretrained_text backbone needs --config text --finetune true.")
        self.name = encoder
        self.column_features = text_schema["features"]
        self.tokens = text_schema["tokens"]
        self.sentences = SentenceEncoder.from_config(text_schema["encoder"])
        self.sentences.requires_grad_(True).train()

    def forward(self, rows: Tensor) -> Tensor:
        features = soft_clip(rows[:, : self.column_features])
        texts = rows[:, self.column_features :].split(self.tokens, 1)
        gain = self.sentences.width**0.5  # which gives an embedding the scale of the features
        return torch.cat([features, *(gain * self.sentences(tokens) for tokens in texts)], 1)

    def fetch(self) -> Self:
        pretrained, _ = fetch(self.name, self.tokens)
        self.sentences.load_state_dict(pretrained.state_dict())
        return self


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
