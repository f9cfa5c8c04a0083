"""Stopping on SIGTERM or Ctrl-C."""

import signal
import threading
from types import FrameType
from typing import Any

import torch
from lightning import Callback, Trainer

from abstain.runtime.errors import StoppedError
from abstain.runtime.messages import in_notebook

_GPU_BATCHES = 100


class Stopping(Callback):
    """Stops all ranks after the same batch. A second signal ends the process at once.

    This replaces Lightning's handler, which exits with status 0, and which deadlocks under DDP by
    starting a broadcast while the ranks are busy. Lightning restores the earlier handlers when it
    ends.
    """

    def __init__(self) -> None:
        self._received = 0  # the number of the signal, or 0 for none
        self._batches = 0

    def _install_handlers(self, *args: Any, **kwargs: Any) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if signal.getsignal(number) is not signal.SIG_IGN:
                    signal.signal(number, self._handle)

    def _handle(self, number: int, frame: FrameType | None) -> None:
        self._received = number
        # A second Ctrl-C must not kill a notebook's kernel.
        keep_alive = number == signal.SIGINT and in_notebook()
        signal.signal(number, signal.default_int_handler if keep_alive else signal.SIG_DFL)

    def _check(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        received = self._received
        if trainer.world_size > 1:
            local_signal = torch.tensor(received, device=trainer.strategy.root_device)
            received = int(trainer.strategy.reduce(local_signal, reduce_op="max"))
        if received:
            raise StoppedError(received)

    def _check_unless_costly(self, trainer: Trainer, *args: Any, **kwargs: Any) -> None:
        """Check for a signal. On several GPUs, do so only now and then, as it synchronises them."""
        self._batches += 1
        is_cheap = trainer.world_size == 1 or trainer.strategy.root_device.type == "cpu"
        if is_cheap or self._batches % _GPU_BATCHES == 0:
            self._check(trainer)

    on_train_start = on_predict_start = _install_handlers
    on_train_batch_end = on_validation_batch_end = on_predict_batch_end = _check_unless_costly
    on_train_end = on_predict_end = _check
