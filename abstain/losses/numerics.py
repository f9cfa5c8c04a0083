"""Numerical helpers: working precision, and a small optimiser."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch
from torch import Tensor


def widen(values: Tensor) -> Tensor:
    """Cast to at least float32. Gradients back to float16 are clamped so that none overflows."""
    wide = values.to(torch.promote_types(values.dtype, torch.float32))
    if values.dtype == torch.float16 and wide.requires_grad:
        limit = torch.finfo(values.dtype).max
        wide.register_hook(lambda gradient: gradient.clamp(-limit, limit))
    return wide


def soft_clip(values: Tensor) -> Tensor:
    """Shrink standardised values: nearly the identity near 0, and logarithmic far from it."""
    return 2 * torch.asinh(values.clamp(-1e4, 1e4) / 2)


def full_precision(device: torch.device) -> AbstractContextManager[object]:
    """Return a context that turns autocast off. If it is already off, the context does nothing."""
    autocasting = torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if autocasting else nullcontext()


@contextmanager
def with_gradients() -> Iterator[None]:
    """Enable autograd, even if the caller is under `no_grad` or `inference_mode`."""
    with torch.inference_mode(False), torch.enable_grad():
        yield


def minimise(loss: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
    """Minimise by L-BFGS, and return `start` if nothing lower is found."""
    with torch.enable_grad():
        point = start.clone().requires_grad_()
        optimizer = torch.optim.LBFGS([point], max_iter=25, line_search_fn="strong_wolfe")

        def evaluate() -> Tensor:
            value = loss(point)
            (point.grad,) = torch.autograd.grad(value, point)
            return value.detach()

        initial_loss = optimizer.step(evaluate)
    return point.detach() if loss(point.detach()) < initial_loss else start
