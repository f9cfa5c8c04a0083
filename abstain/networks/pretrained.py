"""A pretrained network from timm, without its classifier."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self

import torch
from torch import Tensor

from abstain.networks.encoders import PretrainedBackbone
from abstain.runtime.errors import InputError, first_sentence, requires_extra, unknown_name


class Pretrained(PretrainedBackbone):
    """A pretrained image network from timm, for fine-tuning. `data.encoder` names it.

    It maps images [B, 3, S, S] in [0, 1] to features. Its weights are random until `fetch`.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, input_shape: Sequence[int], encoder: str | None) -> None:
        super().__init__()
        if encoder is None:
            raise InputError("the pretrained backbone needs --config images --finetune true.")
        self.name = encoder
        self.size = input_shape[-1]
        with self._explaining_size_errors():
            self.network = self._create(pretrained=False)
            if self._mismatched_native_size():  # check now that the network can take our size
                with torch.no_grad():
                    self.network.eval()(torch.zeros(1, *input_shape))
                self.network.train()
        for name in ("mean", "std"):
            values = torch.tensor(self.network.pretrained_cfg[name]).view(-1, 1, 1)
            self.register_buffer(name, values, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        images = (images - self.mean) / self.std
        return self.network(images.contiguous(memory_format=torch.channels_last))

    def embed(self, pixels: Tensor) -> Tensor:
        return self(pixels / 255)

    def fetch(self) -> Self:
        try:
            with self._explaining_size_errors():
                weights = self._create(pretrained=True).state_dict()
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"could not fetch the weights of {self.name} ({first_sentence(error)}). Check the "
                "network, or copy the Hugging Face cache from a machine that has them."
            ) from None
        self.network.load_state_dict(weights)
        return self

    def _create(self, pretrained: bool) -> Any:
        with requires_extra("images"):
            import timm

        # Allow only timm's listed names. With a name such as hf-hub:..., loading an untrusted run
        # could make network requests.
        known_names = timm.list_pretrained()
        if self.name not in known_names:
            raise unknown_name("pretrained timm model", self.name, known_names)
        fixed = getattr(timm.get_pretrained_cfg(self.name), "fixed_input_size", False)
        size: dict[str, Any] = {"img_size": self.size} if fixed else {}
        network: Any = timm.create_model(self.name, pretrained, num_classes=0, **size)
        return network.to(memory_format=torch.channels_last)

    def _mismatched_native_size(self) -> int | None:
        """Return the network's native image size if it is fixed and differs from `self.size`."""
        import timm

        config: Any = timm.get_pretrained_cfg(self.name)
        native_size = config.input_size[-1]
        return int(native_size) if config.fixed_input_size and native_size != self.size else None

    @contextmanager
    def _explaining_size_errors(self) -> Iterator[None]:
        """Turn a failure at a non-native image size into an InputError that names both sizes."""
        try:
            yield
        except (AssertionError, RuntimeError, TypeError, ValueError, ZeroDivisionError) as error:
            if isinstance(error, InputError):
                raise
            native_size = self._mismatched_native_size()
            if not native_size:
                raise
            raise InputError(
                f"{self.name} was made for images of {native_size} pixels, and failed at "
                f"{self.size} ({first_sentence(error)[:200]}). Give --data.size {native_size}."
            ) from None
