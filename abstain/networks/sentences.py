"""A pretrained sentence encoder, from the Hugging Face hub or a folder."""

import json
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.runtime.errors import InputError, first_sentence, requires_extra

_AT_ONCE = 32
_BUILT_IN = {"trust_remote_code": False}
# Some other kinds' configs name a repository to load from, which a stranger's run could abuse.
_KINDS = ("bert", "distilbert", "mpnet", "roberta", "xlm-roberta", "modernbert")


class SentenceEncoder(nn.Module):
    """Maps tokens [B, T], which count from 1 and are padded with 0, to unit vectors."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network, self.width = network.eval().requires_grad_(False), network.config.hidden_size

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "SentenceEncoder":
        """Build it with random weights, and with no use of the network."""
        library = _transformers()
        _require_known(config.get("model_type"))
        plain = {k: x for k, x in config.items() if "implementation" not in k and k[0] != "_"}
        return cls(
            library.AutoModel.from_config(library.AutoConfig.for_model(**plain), **_BUILT_IN)
        )

    def config(self) -> dict[str, Any]:
        return dict(json.loads(self.network.config.to_json_string()))

    def forward(self, tokens: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            return self._mean(tokens)
        lengths, order = tokens.count_nonzero(1).sort()  # so that little is padding
        batches = zip(tokens[order].split(_AT_ONCE), lengths.split(_AT_ONCE), strict=True)
        found = torch.cat([self._mean(each[:, : max(1, int(own[-1]))]) for each, own in batches])
        return found[order.argsort()]

    def _mean(self, tokens: Tensor) -> Tensor:
        mask = (tokens > 0).long()
        ids = torch.where(tokens > 0, tokens.long() - 1, self.network.config.pad_token_id or 0)
        states = self.network(input_ids=ids, attention_mask=mask).last_hidden_state
        return F.normalize((states * mask[..., None]).sum(1))


def fetch(name: str, tokens: int) -> tuple[SentenceEncoder, str]:
    """Load `NAME`, `NAME@REVISION` or a folder, and its tokenizer as JSON, but no code."""
    library, (repository, _, revision) = _transformers(), name.partition("@")
    source = {"revision": revision or None, **_BUILT_IN}
    try:
        _require_known(library.AutoConfig.from_pretrained(repository, **source).model_type)
        tokenizer = library.AutoTokenizer.from_pretrained(repository, **source).backend_tokenizer
        with torch.random.fork_rng([]):
            network = library.AutoModel.from_pretrained(
                repository, use_safetensors=True, dtype=torch.float32, **source
            )
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"could not load the encoder {name} ({first_sentence(error)}). Check its name and the "
            "network, give a folder that holds it as --data.encoder, or use --config table, which "
            "needs no download."
        ) from None
    tokenizer.no_padding()
    tokenizer.enable_truncation(tokens)
    return SentenceEncoder(network), tokenizer.to_str()


def _require_known(kind: object) -> None:
    if kind not in _KINDS:
        raise InputError(f"an encoder must be one of {', '.join(_KINDS)}; this is {kind!r}.")


def _transformers() -> Any:
    with requires_extra("text"):
        import transformers
    from huggingface_hub import logging

    logging.set_verbosity_error()  # which tells of each retry
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
