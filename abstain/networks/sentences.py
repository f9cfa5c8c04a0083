"""A pretrained sentence encoder, from the Hugging Face hub or a folder."""

import json
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from abstain.runtime.errors import InputError, first_sentence, requires_extra

_BATCH_SIZE = 32
_CPU_TRAINING_BATCH_SIZE = 8  # a GPU loses more by further calls than by padding
_NO_REMOTE_CODE = {"trust_remote_code": False}
# The configs of some other model types name a repository to load from, which an untrusted run
# could abuse.
_KINDS = ("bert", "distilbert", "mpnet", "roberta", "xlm-roberta", "modernbert")


class SentenceEncoder(nn.Module):
    """Maps tokens [B, T] to unit vectors. Token ids are shifted up by 1, and 0 is padding."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network.eval().requires_grad_(False)
        self.width = network.config.hidden_size

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "SentenceEncoder":
        """Build the encoder with random weights, without downloading anything."""
        library = _transformers()
        _require_known(config.get("model_type"))
        settings = {
            key: value
            for key, value in config.items()
            if "implementation" not in key and key[0] != "_"
        }
        model_config = library.AutoConfig.for_model(**settings)
        return cls(library.AutoModel.from_config(model_config, **_NO_REMOTE_CODE))

    def config(self) -> dict[str, Any]:
        return dict(json.loads(self.network.config.to_json_string()))

    def forward(self, tokens: Tensor) -> Tensor:
        if torch.compiler.is_exporting():
            return self._mean_pool(tokens > 0, input_ids=self._ids(tokens))
        # Sort the texts by length, so that each batch needs little padding.
        lengths, order = tokens.count_nonzero(1).sort()
        lengths = lengths.clamp(min=1)
        tokens = tokens[order, : int(lengths[-1])]
        argument = "input_ids"
        inputs = self._ids(tokens)
        size = _BATCH_SIZE
        if self.network.training:
            # Look up all tokens at once, as each lookup gets a gradient as large as the vocabulary.
            argument = "inputs_embeds"
            inputs = self.network.get_input_embeddings()(inputs)
            size = _CPU_TRAINING_BATCH_SIZE if tokens.is_cpu else _BATCH_SIZE
        embeddings = []
        for start in range(0, len(tokens), size):
            rows = slice(start, start + size)
            longest = int(lengths[rows][-1])
            is_token = tokens[rows, :longest] > 0
            embeddings.append(self._mean_pool(is_token, **{argument: inputs[rows, :longest]}))
        return torch.cat(embeddings)[order.argsort()]

    def _ids(self, tokens: Tensor) -> Tensor:
        return torch.where(tokens > 0, tokens.long() - 1, self.network.config.pad_token_id or 0)

    def _mean_pool(self, is_token: Tensor, **inputs: Tensor) -> Tensor:
        mask = is_token.long()
        states = self.network(**inputs, attention_mask=mask).last_hidden_state
        return F.normalize((states * mask[..., None]).sum(1))


def fetch(name: str, tokens: int) -> tuple[SentenceEncoder, str]:
    """Load a pretrained encoder, and return it with its tokenizer as JSON.

    No code from the model's repository is run.

    Args:
        name: `NAME` or `NAME@REVISION` on the Hugging Face hub, or a folder.
        tokens: the tokenizer truncates each text to this many tokens.
    """
    library = _transformers()
    repository, _, revision = name.partition("@")
    source = {"revision": revision or None, **_NO_REMOTE_CODE}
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

    logging.set_verbosity_error()  # otherwise the hub logs every retry
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
