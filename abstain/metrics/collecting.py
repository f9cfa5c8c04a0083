"""Collecting a few small tensors from each of many steps, without fragmenting memory."""

from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")
_MOST_PARTS = 16


class Collector(Generic[T]):
    """Collects parts in order, and joins them as they come, so that only a few are ever kept.

    On a CPU, each small tensor that outlives its step can stop the allocator from reusing a large
    block that the step has freed. With a plain list, a long epoch would grow by gigabytes.

    Args:
        join: makes one part from a list of parts. It must also take parts that it has made.

    Example:
        >>> letters = Collector("".join)
        >>> for letter in "abc":
        ...     letters.add(letter)
        >>> len(letters), letters.joined()
        (3, 'abc')
    """

    def __init__(self, join: Callable[[list[T]], T]) -> None:
        self._join = join
        self._count = 0
        # A part of each level is a full list of the level before it, joined.
        self._levels: list[list[T]] = []

    def __len__(self) -> int:
        return self._count

    def add(self, part: T) -> None:
        self._count += 1
        for level in self._levels:
            level.append(part)
            if len(level) < _MOST_PARTS:
                return
            part = self._join(level)
            level.clear()
        self._levels.append([part])

    def joined(self) -> T:
        """Return all parts as one. There must be at least one."""
        return self._join([part for level in reversed(self._levels) for part in level])
