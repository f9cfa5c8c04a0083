"""A model from Hugging Face's `transformers` as a backbone."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from abstain.losses.numerics import with_gradients
from abstain.runtime.errors import InputError, first_sentence


class TransformersBackbone(nn.Module):
    """Gives the mean of a model's last hidden states, over its tokens, patches or pixels.

    `model` is the one that was given, without the head for its task, and without any decoder
    beside its encoder. The inputs are a dict or a tuple of its arguments, or the first of them.
    """

    def __init__(self, model: Any) -> None:
        super().__init__()
        base = model.base_model
        self.model = base.get_encoder() if model.config.is_encoder_decoder else base
        self._arguments = list(inspect.signature(self.model.forward).parameters)

    def forward(self, inputs: Any) -> Tensor:
        arguments = self._arguments_from(inputs)
        states = self.model(**arguments, return_dict=True).last_hidden_state
        if states.ndim == 4:  # a convolutional network's [B, C, H, W]
            return states.mean((2, 3))
        if "input_ids" not in arguments or "attention_mask" not in arguments:
            return states.mean(1)
        mask = arguments["attention_mask"][..., None]
        return (states * mask).sum(1) / mask.sum(1).clamp(min=1)

    def unsuited(self, error: Exception) -> InputError:
        """Return the error for the user, given what the model has raised on the data's inputs."""
        return InputError(
            f"{type(self.model).__name__} cannot take the data's inputs "
            f"({first_sentence(error)[:200]}). Prepare them with its tokenizer or processor. For "
            "plain text, use --config text --finetune true, and name the model as --data.encoder."
        )

    def _arguments_from(self, inputs: Any) -> dict[str, Any]:
        if isinstance(inputs, Mapping):  # which may also hold ids, or extras for the method
            return {name: value for name, value in inputs.items() if name in self._arguments}
        if not isinstance(inputs, Tensor):
            return dict(zip(self._arguments, inputs, strict=False))
        arguments = {self.model.main_input_name: inputs}
        if "input_ids" in arguments and self.model.config.pad_token_id is not None:
            arguments["attention_mask"] = (inputs != self.model.config.pad_token_id).long()
        return arguments


def as_backbone(network: nn.Module) -> nn.Module:
    """Wrap a model from `transformers`, so that it returns features. Return any other as it is.

    A subclass with a `forward` of the user's own decides for itself what it returns.
    """
    if not type(network).forward.__module__.startswith("transformers."):
        return network
    from transformers import PreTrainedModel

    return TransformersBackbone(network) if isinstance(network, PreTrainedModel) else network


@with_gradients()
def freeze_unused_weights(backbone: nn.Module, inputs: Any) -> None:
    """Freeze the weights that the features of these inputs do not depend on.

    Many models from `transformers` have some, such as BERT's pooler, and DDP fails on a weight
    that gets no gradient.
    """
    weights = [weight for weight in backbone.parameters() if weight.requires_grad]
    if not weights:
        return
    in_training = [part for part in backbone.modules() if part.training]
    features = backbone.eval()(inputs)
    for part in in_training:
        part.training = True
    gradients = torch.autograd.grad(features.sum(), weights, allow_unused=True)
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.requires_grad_(gradient is not None)
