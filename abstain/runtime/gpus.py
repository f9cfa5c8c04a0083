"""Settings of NVIDIA GPUs. Only code that has the full install imports this module."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from abstain.runtime.errors import first_sentence, warn


def hide_unusable_gpus() -> None:
    """If there are GPUs but CUDA cannot start, warn, and hide them from this process's libraries.

    torch counts GPUs without starting CUDA, so it also counts those whose driver is too old.
    Lightning and the optimizers would then start CUDA and fail, even in a run on the CPU.
    """
    if not torch.cuda.device_count():
        return
    try:
        torch.cuda.init()
    except Exception as error:  # torch raises several unrelated types
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        warn(
            f"CUDA cannot start, so only the CPU is available: {first_sentence(error)}. To use the "
            "GPU, update its driver, or install a build of torch that suits the driver."
        )


@contextmanager
def without_tf32() -> Iterator[None]:
    """Run cuDNN's layers in true float32. By default, recent GPUs round their inputs to 10 bits."""
    cudnn: Any = torch.backends.cudnn
    with ExitStack() as undo:
        for layers in (cudnn.conv, cudnn.rnn):
            undo.callback(setattr, layers, "fp32_precision", layers.fp32_precision)
            layers.fp32_precision = "ieee"
        yield
