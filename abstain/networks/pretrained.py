"""A pretrained network from timm, without its classifier."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from abstain.runtime.errors import InputError, first_sentence, requires_extra, unknown_name


class Pretrained(nn.Module):
    """Maps images [B, 3, S, S] in [0, 1] to features. Its weights are random until `fetch`."""

    mean: Tensor
    std: Tensor

    def __init__(self, input_shape: Sequence[int], encoder: str | None) -> None:
        super().__init__()
        if encoder is None:
            raise InputError("the pretrained backbone needs --config images --finetune true.")
        self.name, self.size = encoder, input_shape[-1]
        with self._naming_size():
            self.network = self._create(pretrained=False)
            if self._other_size():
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

    def fetch(self) -> "Pretrained":
        """Load the pretrained weights from the Hugging Face hub, or its cache."""
        try:
            with self._naming_size():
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

        # timm's other names, such as hf-hub:..., would let a stranger's run reach the network.
        if self.name not in (known := timm.list_pretrained()):
            raise unknown_name("pretrained timm model", self.name, known)
        fixed = getattr(timm.get_pretrained_cfg(self.name), "fixed_input_size", False)
        size: dict[str, Any] = {"img_size": self.size} if fixed else {}
        network: Any = timm.create_model(self.name, pretrained, num_classes=0, **size)
        return network.to(memory_format=torch.channels_last)

    def _other_size(self) -> int | None:
        """Return the size that the network was made for, if that is fixed and is not ours."""
        import timm

        config: Any = timm.get_pretrained_cfg(self.name)
        own = config.input_size[-1]
        return int(own) if config.fixed_input_size and own != self.size else None

    @contextmanager
    def _naming_size(self) -> Iterator[None]:
        try:
            yield
        except (AssertionError, RuntimeError, TypeError, ValueError, ZeroDivisionError) as error:
            if isinstance(error, InputError) or not (own := self._other_size()):
                raise
            raise InputError(
                f"{self.name} was made for images of {own} pixels, and failed at {self.size} "
                f"({first_sentence(error)[:200]}). Give --data.size {own}."
            ) from None
