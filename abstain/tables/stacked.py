"""Applying a function to the cells of many columns in few calls.

Each call to pandas costs as much as parsing hundreds of cells. A chunk of a wide table has many
short columns, so they are laid end to end in blocks, and each block takes one call.
"""

from collections.abc import Callable, Collection, Mapping

import numpy as np
import pandas as pd

from abstain.tables.names import as_text

_BLOCK_CELLS = 50_000

CellFunction = Callable[[pd.Series], pd.Series]


class StackedText:
    """The text of columns that share the `index`, passed through `prepare` if that is given."""

    def __init__(
        self, columns: Mapping[str, pd.Series], index: pd.Index, prepare: CellFunction | None = None
    ) -> None:
        self.index = index
        self._blocks: list[tuple[list[str], pd.Series]] = []
        all_names = list(columns)
        block_width = max(1, _BLOCK_CELLS // max(1, len(index)))
        for start in range(0, len(all_names), block_width):
            names = all_names[start : start + block_width]
            text = as_text(pd.concat([columns[name] for name in names], ignore_index=True))
            self._blocks.append((names, prepare(text) if prepare else text))

    def apply(self, function: CellFunction, wanted: Collection[str]) -> dict[str, np.ndarray]:
        """Apply a function that treats each cell by itself, and return the `wanted` columns."""
        wanted = set(wanted)
        results: dict[str, np.ndarray] = {}
        for names, text in self._blocks:
            if not wanted.isdisjoint(names):
                arrays = function(text).to_numpy().reshape(len(names), len(self.index))
                results |= dict(zip(names, arrays, strict=True))
        return {name: array for name, array in results.items() if name in wanted}

    def contains(self, letter: str, wanted: Collection[str]) -> dict[str, np.ndarray]:
        """Return a mask of the cells that contain `letter`, for each of the `wanted` columns."""
        return self.apply(lambda text: text.str.contains(letter, regex=False).astype(bool), wanted)

    def column(self, name: str) -> pd.Series:
        names, text = next(block for block in self._blocks if name in block[0])
        start = names.index(name) * len(self.index)
        return text.iloc[start : start + len(self.index)].set_axis(self.index).rename(name)
