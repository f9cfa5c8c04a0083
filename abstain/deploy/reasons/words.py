"""A text as words that can be left out."""

import re
import string
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from abstain.tables.text import MOST_CHARACTERS, UNSPACED_SIGNS

# A word with the spaces after it. In a script without spaces, two signs count as a word.
_PIECE = re.compile(rf"(?:[{UNSPACED_SIGNS}]{{1,2}}|[^\s{UNSPACED_SIGNS}]+)\s*")


@dataclass(frozen=True)
class Words:
    """A text in pieces. All pieces that spell the same word are kept or left out together.

    Args:
        pieces: joined, they are the text.
        names: each word as it is first written. None stands for several words that count as one.
        word_of_piece: for each piece, a position in `names`.

    Example:
        >>> words = Words.of("No card? No, a PIN.")
        >>> words.names
        ['No', 'card', 'a', 'PIN']
        >>> words.keeping(np.array([False, True, False, True]))
        'card? PIN.'
    """

    pieces: np.ndarray
    names: Sequence[str | None]
    word_of_piece: np.ndarray

    @classmethod
    def of(cls, text: str) -> Self:
        pieces = _PIECE.findall(unicodedata.normalize("NFC", text)[:MOST_CHARACTERS])
        names: list[str] = []
        numbers: dict[str, int] = {}
        word_of_piece = []
        for piece in pieces:
            name = piece.strip().strip(string.punctuation) or piece.strip()
            if name.casefold() not in numbers:
                numbers[name.casefold()] = len(names)
                names.append(name)
            word_of_piece.append(numbers[name.casefold()])
        return cls(np.array(pieces, object), names, np.array(word_of_piece, np.int64))

    def keeping(self, kept: np.ndarray) -> str:
        """Return the text with only the words of this mask."""
        return "".join(self.pieces[kept[self.word_of_piece]]).strip()

    def naming_only(self, chosen: np.ndarray) -> Self:
        """Return the text with the words at these positions, and all others as one last word."""
        numbers = np.full(len(self.names), len(chosen))
        numbers[chosen] = np.arange(len(chosen))
        names = [self.names[word] for word in chosen]
        return type(self)(self.pieces, [*names, None], numbers[self.word_of_piece])
