"""A whole process's settings and exit status, which the library leaves to commands and workers."""

import ctypes
import errno
import gc
import io
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

from abstain.runtime.errors import (
    AbstainWarning,
    DivergedError,
    InputError,
    RunError,
    StoppedError,
    is_command,
)
from abstain.runtime.messages import ERROR, WARNING, info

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
_FULL_INSTALL = ("torch", "lightning", "torchmetrics", "torchvision", "wandb", "wandb_workspaces")
_LOGGERS = ("lightning.pytorch", "lightning.fabric")
_SET_BY_TRAINING = (
    "PL_GLOBAL_SEED",
    "PL_SEED_WORKERS",
    "CUBLAS_WORKSPACE_CONFIG",
    "CUDA_VISIBLE_DEVICES",
)
_USUAL_THRESHOLD = gc.get_threshold()[0]
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _PR_SET_PDEATHSIG = -1, -3, 1
_PAUSED_THRESHOLD = 1_000_000
_ENOUGH_FILES = 10_000
_TRAINING = threading.RLock()
_MANY_MODULES = 300
_frozen_modules = 0
_rank: int | None = None


def exit_status(work: Callable[[], None]) -> int:
    """Do the work, and turn each expected failure into one message."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # whose encoding may lack a letter
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        work()
        sys.stdout.flush()
    except InputError as error:
        return _fail(f"{ERROR}{error}", 2)
    except DivergedError as error:
        return _fail_together(f"{ERROR}{error}", 1)
    except StoppedError as stop:
        return _fail_together(f"abstain: {stop}", 128 + stop.signal)
    except RunError as error:
        return _fail(f"{ERROR}{error}", 1)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS) and error.filename:
            mend = "Change its permissions, or work on a copy."
            return _fail(f"{ERROR}cannot use {error.filename}: {error.strerror}. {mend}", 2)
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        return _fail(f"{ERROR}the disk is full. Free some space, and run the command again.", 1)
    except KeyboardInterrupt:
        return _fail_together(f"abstain: {StoppedError(signal.SIGINT)}", 128 + signal.SIGINT)
    return 0


def _fail(message: str, status: int) -> int:
    with suppress(OSError):  # on a full disk, the status must still tell what happened
        print(message, file=sys.stderr)
    return status


def _fail_together(message: str, status: int) -> int:
    """Report a failure of all ranks on rank 0 alone, which Lightning would otherwise kill."""
    return _fail(message, status) if is_main_rank() else 0


def expect_imports() -> None:
    """Pause garbage collection until `prepare_process`, as big imports make no garbage."""
    if gc.get_threshold()[0] == _USUAL_THRESHOLD:  # a program's own setting stays
        gc.set_threshold(_PAUSED_THRESHOLD)


def prepare_process() -> None:
    """Quieten Lightning, show warnings plainly and tune memory. Call it after the imports."""
    global _frozen_modules
    if len(sys.modules) > _frozen_modules + _MANY_MODULES:
        gc.freeze()  # so that later collections skip all that the imports have made
        _frozen_modules = len(sys.modules)
    if gc.get_threshold()[0] == _PAUSED_THRESHOLD:
        gc.set_threshold(_USUAL_THRESHOLD)
    for name in _LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
    ignore_noise()
    _show_warnings_plainly()
    if sys.platform == "linux":
        _tune_libc()


@contextmanager
def importing_torch() -> Iterator[None]:
    """Wrap the import of code that needs the full install. If that is missing, say what to do."""
    if is_command():
        expect_imports()
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package not in _FULL_INSTALL:
            raise
        raise InputError(
            f"this needs {package}, which is not installed. In abstain's clone, run `pip install .`"
            ". To use a trained model here instead, export it to ONNX on a machine that has the "
            "full install."
        ) from None
    finally:
        if is_command():
            prepare_process()


def training_context() -> AbstractContextManager[None]:
    """Return the context to train in: `isolated`, unless a command has the process to itself."""
    return nullcontext() if is_command() else isolated()


def ignore_noise() -> None:
    for pattern in _NOISE:
        warnings.filterwarnings("ignore", pattern)


def _show_warnings_plainly() -> None:
    show_others = warnings.showwarning
    shown = set()
    if show_others.__module__ == __name__:
        return

    def show(message: Warning | str, category: type[Warning], *args: Any, **kwargs: Any) -> None:
        if not issubclass(category, AbstainWarning):
            show_others(message, category, *args, **kwargs)
        elif is_main_rank() and str(message) not in shown:
            shown.add(str(message))
            info(f"{WARNING}{message}")

    warnings.showwarning = show


def _tune_libc() -> None:
    libc = ctypes.CDLL(None)
    # By default glibc hands each large tensor back to the kernel, and a convolution on the CPU
    # spends more time on page faults than on sums.
    if hasattr(libc, "mallopt"):
        libc.mallopt(_M_MMAP_THRESHOLD, 2**31 - 1)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    # A node's first rank starts the node's other ranks. If it is killed, they must not live on and
    # hold their GPUs. The first rank itself may outlive the shell that started it.
    if os.environ.get("LOCAL_RANK", "0") != "0":
        libc.prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL))


def set_rank(rank: int) -> None:
    """Note this process's rank, which only a Trainer knows for certain."""
    global _rank
    _rank = rank


def is_main_rank() -> bool:
    """Return whether this is rank 0; before `set_rank`, by what a launcher of ranks has set."""
    if _rank is not None:
        return _rank == 0
    names = ["RANK"] if "RANK" in os.environ else ["LOCAL_RANK", "NODE_RANK"]
    return all(os.environ.get(name, "0") == "0" for name in names)


def open_file_limit() -> int:
    """Raise the limit on open files as far as is allowed and of use, and return it."""
    if sys.platform == "win32":
        return _ENOUGH_FILES
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _ENOUGH_FILES:
        wanted = min(hard, _ENOUGH_FILES) if hard >= 0 else _ENOUGH_FILES
        with suppress(ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return wanted
    return soft if soft >= 0 else _ENOUGH_FILES


@contextmanager
def isolated() -> Iterator[None]:
    """Train inside someone else's program, and restore its seeds, threads, loggers and switches.

    Threads take turns, since they share the random generators. A signal that has stopped training
    is passed on to the program's own handler.
    """
    import torch
    from lightning.pytorch.utilities.seed import isolate_rng

    from abstain.runtime.gpus import hide_unusable_gpus

    with _TRAINING, warnings.catch_warnings(), ExitStack() as undo:
        former = {name: os.environ[name] for name in _SET_BY_TRAINING if name in os.environ}
        undo.callback(os.environ.update, former)
        for variable in _SET_BY_TRAINING:
            undo.callback(os.environ.pop, variable, None)
        hide_unusable_gpus()  # before their random generators are read
        generators = isolate_rng()
        generators.__enter__()
        undo.callback(generators.__exit__, None, None, None)  # it restores nothing after an error
        ignore_noise()
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        undo.callback(
            torch.use_deterministic_algorithms,
            torch.are_deterministic_algorithms_enabled(),
            warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
        )
        undo.callback(sys.path.__setitem__, slice(None), list(sys.path))
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if (handler := signal.getsignal(number)) is not None:
                    undo.callback(signal.signal, number, handler)
        for logger in map(logging.getLogger, _LOGGERS):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.WARNING)
        try:
            yield
        except StoppedError as stop:
            undo.close()
            signal.raise_signal(stop.signal)
            raise
