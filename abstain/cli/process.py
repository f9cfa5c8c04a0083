"""Settings of the whole process, which only a command may change, never the library."""

import ctypes
import logging
import signal
import sys
import warnings
from typing import Any

from abstain.errors import AbstainWarning
from abstain.training.ranks import is_main_rank

# What Lightning and torch say about choices that are made on purpose here.
_NOISE = (
    r"Found \d+ module\(s\) in eval mode",
    r"It is recommended to use `self\.log",
    r"Couldn't infer the batch indices",
    r"The lr scheduler dict contains the key",
    r"The number of training batches",
    r"The `srun` command is available",
    r"[GT]PU available but not used",
    r"torch\.distributed\.nn\.functional\.\w+ is deprecated",
    r"`isinstance\(treespec, LeafSpec\)` is deprecated",
)
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _PR_SET_PDEATHSIG = -1, -3, 1


def prepare_process() -> None:
    """Call it after Lightning is imported, which sets its loggers' level."""
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for pattern in _NOISE:
        warnings.filterwarnings("ignore", pattern)
    _show_warnings_plainly()
    if sys.platform == "linux":
        _tune_libc()


def _show_warnings_plainly() -> None:
    from tqdm import tqdm

    show_others, shown = warnings.showwarning, set()

    def show(message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> None:
        if not issubclass(category, AbstainWarning):
            show_others(message, category, *args, **kwargs)
        elif is_main_rank() and str(message) not in shown:
            shown.add(str(message))
            tqdm.write(f"abstain: warning: {message}", file=sys.stderr)

    warnings.showwarning = show


def _tune_libc() -> None:
    libc = ctypes.CDLL(None)
    # By default glibc hands each large tensor back to the kernel, and a convolution on the CPU
    # spends more time on page faults than on sums.
    if hasattr(libc, "mallopt"):
        libc.mallopt(_M_MMAP_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    if not is_main_rank():  # a rank must not outlive a killed rank 0, holding its GPU
        libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))
