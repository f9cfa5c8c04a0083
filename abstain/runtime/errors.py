"""The failures that a user sees as one message, with no traceback."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from difflib import get_close_matches

_WORDING = ContextVar[Callable[[str], str]]("wording", default=str)
_IS_COMMAND = ContextVar("is_command", default=False)

_MOST_LISTED = 40  # names in one message, which leaves room for all shipped configs and sweeps


class InputError(ValueError):
    """Something that the user gave is wrong. The command line exits with 2."""


class RunError(RuntimeError):
    """A valid run could not finish. The command line exits with 1."""


class DivergedError(RunError):
    """Training produced numbers that are not finite. `finding` says which, and at what step."""

    def __init__(self, epoch: int, finding: str | None = None) -> None:
        finding = finding or f"the loss or the outputs turned NaN or infinite in epoch {epoch}"
        super().__init__(
            f"{finding}. Lower --optimizer.lr, set --trainer.gradient_clip_val 1, or look for NaN "
            "in your data or your loss. To find the operation that gives a NaN gradient, train "
            "again with --trainer.detect_anomaly true."
        )


class StoppedError(Exception):
    """A signal ended the run. The command line exits with 128 and the signal's number."""

    def __init__(self, signal: int) -> None:
        super().__init__("stopped. Run the same command again to resume.")
        self.signal = signal


class AbstainWarning(UserWarning):
    """The run goes on, but perhaps not as the user meant it to."""


def warn(message: str) -> None:
    warnings.warn(_WORDING.get()(message), AbstainWarning, stacklevel=2)


@contextmanager
def reworded(wording: Callable[[str], str]) -> Iterator[None]:
    """Pass our errors and warnings through `wording`, for a caller who has no command line."""
    before = _WORDING.set(wording)
    try:
        yield
    except (InputError, RunError) as error:
        error.args = (wording(str(error)),)
        raise
    finally:
        _WORDING.reset(before)


@contextmanager
def as_command() -> Iterator[None]:
    """Mark the calls within as those of a command, which has the process to itself."""
    before = _IS_COMMAND.set(True)
    try:
        yield
    finally:
        _IS_COMMAND.reset(before)


def is_command() -> bool:
    return _IS_COMMAND.get()


def caller_wording() -> AbstractContextManager[None]:
    """Word messages for the caller: with flags for a command, and with arguments in Python."""
    return nullcontext() if is_command() else reworded(for_python)


def replace_flags(message: str, name: Callable[[str], str]) -> str:
    """Put `name(key)` in the place of each `--key`."""
    return re.sub(r"(?<![^\s(])--([a-z](?:[\w.]*\w)?)", lambda flag: name(flag[1]), message)


def unknown_name(kind: str, name: str, known: Iterable[str], otherwise: str = "") -> InputError:
    """Return the error for a name that does not exist, with the nearest ones that do."""
    known = sorted(known)
    by_lower = {option.lower(): option for option in known}
    nearest = get_close_matches(name.lower(), by_lower, n=1)
    guess = f" Did you mean {by_lower[nearest[0]]}?" if nearest else ""
    choices = (
        f" Choose from {', '.join(known)}{otherwise}." if 0 < len(known) <= _MOST_LISTED else ""
    )
    return InputError(f"unknown {kind} {name!r}.{guess}{choices}")


def first_sentence(error: BaseException) -> str:
    """Return the first sentence of a library's error, to quote inside a message."""
    return " ".join(str(error).split()).partition(". ")[0].rstrip(".")


def require(holds: bool, name: str, expected: str, value: object) -> None:
    if not holds:
        raise InputError(f"{name} must be {expected}, got {value}.")


def parse_switch(name: str, value: object) -> bool:
    state = str(value).lower()
    require(state in ("true", "false"), name, "true or false", state)
    return state == "true"


@contextmanager
def requires_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into a message that names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"this needs {error.name}, which is not installed. In abstain's clone, run "
            f"`pip install '.[{extra}]'`."
        ) from None


def for_python(message: str) -> str:
    """Reword a message for a caller who has arguments and keys in the place of flags."""
    message = re.sub(
        r"--trust [\w.]*\w( --trust [\w.]*\w)*",
        lambda flags: f"trust={flags[0].split()[1::2]}",
        message,
    )
    return replace_flags(message.replace("in a new --run_dir", "in a new folder"), str)
