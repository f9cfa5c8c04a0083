"""A column of free text as n-grams, and as the tokens of a pretrained encoder. It needs no torch.

Such a column has a `vocabulary` of n-grams, one a line, and so many `slots` for their numbers,
which count from 1. For an encoder it also has a `tokenizer`, as JSON, and so many `tokens`.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from abstain.runtime.errors import requires_extra, warn
from abstain.runtime.messages import pluralize

MOST_CHARACTERS, MOST_SLOTS, MOST_TOKENS = 10_000, 4096, 128
WORD_MARK = "\t"  # starts the n-grams of words, since none of characters has it
_FEWEST_SLOTS, _COUNTED_CHARACTERS = 256, 10**7
_WORD = re.compile(r"[^\s!-/:-@\[-`{-~]+")  # unlike \w, it keeps the vowel signs of Indic scripts
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no space between words.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")


def is_free_text(values: pd.Series) -> bool:
    """Return whether these cells are sentences, and neither names nor a few stock answers."""
    filled = values[values != ""]
    distinct = filled.drop_duplicates()
    if len(distinct) < 10:
        return False
    words = np.mean([_count_words(cell[:200]) for cell in distinct.head(500)])
    return bool(
        words >= 2.5 if 2 * len(distinct) >= len(filled) else words >= 5 and len(distinct) > 50
    )


def _count_words(text: str) -> float:
    plain = (word for word in text.split() if not re.search("[0-9@]", word))
    return sum(any(map(str.isalpha, word)) for word in plain) + len(_UNSPACED.findall(text)) / 2


def ngrams(text: str) -> list[str]:
    r"""Return each word, pair of words, and run of 2 to 4 characters in a word, once and in order.

    >>> ngrams("Oh NO")
    ['\toh', ' o', 'oh', 'h ', ' oh', 'oh ', ' oh ', '\tno', ' n', 'no', 'o ', ' no', 'no ', ' no ', '\toh no']
    """  # noqa: E501
    plain = unicodedata.normalize("NFKC", text[:MOST_CHARACTERS]).casefold()[:MOST_CHARACTERS]
    pairs = (f"{WORD_MARK}{a} {b}" for a, b in pairwise(_WORD.findall(plain)))
    return list(dict.fromkeys(chain(*map(_within, plain.split()), pairs)))


@lru_cache(2**14)
def _within(token: str) -> tuple[str, ...]:
    padded = f" {token} "
    runs = (padded[n : n + size] for size in (2, 3, 4) for n in range(len(padded) - size + 1))
    signs = (sign for sign in token if not sign.isascii())  # an emoji or a hanzi is a word
    return (*(WORD_MARK + word for word in _WORD.findall(token)), *runs, *signs)


class Vocabulary(NamedTuple):
    """The commonest n-grams of some texts.

    Args:
        description: its keys of the column.
        unknown: for each text that was counted, the share of its n-grams that would be unknown had
            it not been. That is what a new text's share compares with.
    """

    description: dict[str, Any]
    unknown: dict[str, float]


def fit_vocabulary(values: pd.Series, most: int) -> Vocabulary:
    """Keep up to `most` n-grams, each of which is in at least two of these texts."""
    texts = values[values != ""].drop_duplicates()
    texts = texts.sample(frac=1, random_state=0)
    texts = texts[texts.str.len().clip(upper=MOST_CHARACTERS).cumsum() <= _COUNTED_CHARACTERS]
    counts = Counter(chain.from_iterable(map(ngrams, texts)))
    ranked = sorted(counts.values(), reverse=True)
    least = max(2, ranked[most] + 1 if len(ranked) > most else 0)
    unknown, longest = {}, 0
    for text in texts:
        found = np.fromiter(map(counts.__getitem__, ngrams(text)), np.int64)
        unknown[text] = float((found <= least).sum() / max(1, len(found)))
        longest = max(longest, int((found >= least).sum()))
    known = "\n".join(sorted(gram for gram, count in counts.items() if count >= least))
    slots = min(MOST_SLOTS, max(_FEWEST_SLOTS, 2 * longest))
    return Vocabulary({"vocabulary": known, "slots": slots}, unknown)


@lru_cache(16)
def numbering(vocabulary: str) -> dict[str, int]:
    return {gram: number for number, gram in enumerate(vocabulary.split("\n"), 1) if gram}


def token_width(column: Mapping[str, Any]) -> int:
    return int(column.get("slots", 0) + column.get("tokens", 0))


class Tokenized(NamedTuple):
    """A column's texts: their numbers [N, slots + tokens], padded with 0, and three arrays [N]."""

    numbers: np.ndarray
    unknown: np.ndarray  # the share of a text's n-grams
    length: np.ndarray  # ln of their count
    cut: np.ndarray


def tokenize(texts: Sequence[str] | np.ndarray, column: Mapping[str, Any]) -> Tokenized:
    slots, number_of = column["slots"], numbering(column["vocabulary"]).get
    numbers = np.zeros((len(texts), token_width(column)), np.float32)
    every, known = np.zeros((2, len(texts)))
    for row, text in enumerate(texts):
        found = list(filter(None, map(number_of, grams := ngrams(text))))
        every[row], known[row] = len(grams), len(found)
        numbers[row, : min(slots, len(found))] = found[:slots]
    cut = (known > slots) | (np.fromiter(map(len, texts), int, len(texts)) > MOST_CHARACTERS)
    if "tokenizer" in column:
        encoded = _tokenizer(column["tokenizer"]).encode_batch([x[:MOST_CHARACTERS] for x in texts])
        for row, each in enumerate(encoded):
            numbers[row, slots : slots + len(each.ids)] = np.add(each.ids, 1)
            cut[row] |= bool(each.overflowing)
    return Tokenized(numbers, 1 - known / every.clip(1), np.log1p(every), cut)


@lru_cache(4)
def _tokenizer(description: str) -> Any:
    with requires_extra("text"):
        from tokenizers import Tokenizer
    return Tokenizer.from_str(description)


def warn_of_cuts(
    counts: Mapping[str, int], columns: Iterable[Mapping[str, Any]], source: str
) -> None:
    for column in (each for each in columns if counts.get(each["name"])):
        tokens = f", and the encoder {column['tokens']} tokens" if "tokens" in column else ""
        warn(
            f"in {pluralize(counts[column['name']], 'row')} of {source}, {column['name']!r} is cut "
            f"short. The model reads {MOST_CHARACTERS:,} characters or {column['slots']:,} n-grams"
            f"{tokens}."
        )
