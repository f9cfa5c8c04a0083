"""Commands that were written for a built-in recipe as an earlier release had it.

configs/former/RELEASE/ keeps each shipped file that has changed since that release.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from abstain.config.layers import FORMER, read_layers
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import info

T = TypeVar("T")


def current_or_former(
    files: Iterable[Path], make: Callable[[str | None], T], is_stored: Callable[[T], bool]
) -> T:
    """Return `make(None)`, which reads today's recipes, or else `make(release)`.

    An earlier release counts where its result `is_stored` already and today's is not, or where the
    user's settings suit only its recipes.
    """
    former = {}
    for release in _releases_that_differ(set(files)):
        with suppress(InputError):
            former[release] = make(release)
    try:
        current = make(None)
    except InputError as error:
        if not former:
            raise
        release = next((each for each in former if is_stored(former[each])), next(iter(former)))
        warn(f"the recipe is that of abstain {release}, since for today's, {error}")
        return former[release]
    for release, made in former.items():
        if is_stored(made) and not is_stored(current):
            info(f"This folder has the recipe of abstain {release}. For today's, name another one.")
            return made
    return current


def _releases_that_differ(files: set[Path]) -> list[str]:
    """Return the releases in which any of these configs was different, the latest first."""
    releases = sorted((each.name for each in FORMER.iterdir()), key=_number, reverse=True)
    return [
        release
        for release in releases
        if any(read_layers(file, release) != read_layers(file) for file in files)
    ]


def _number(release: str) -> list[int]:
    return [int(part) for part in release.split(".")]
