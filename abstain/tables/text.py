"""Encoding free text as n-grams, and as the tokens of a pretrained encoder. It needs no torch.

A text column's description has a `vocabulary` with one n-gram per line, and `slots`, the most
n-gram ids that a row can hold. Ids start at 1. With an encoder, it also has a `tokenizer`, as JSON,
and `tokens`, the most token ids that a row can hold. An encoder that is fine-tuned reads no
n-grams, so its columns have 0 slots.
"""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from abstain.runtime.errors import requires_extra, warn
from abstain.runtime.messages import pluralize
from abstain.tables.privacy import without_identifiers

MOST_CHARACTERS = 10_000
MOST_SLOTS = 4096
MOST_TOKENS = 128
WORD_MARK = "\t"  # starts each word n-gram; no character n-gram contains a tab
_FEWEST_SLOTS = 256
_COUNTED_CHARACTERS = 10**7
_WORD = re.compile(r"[^\s!-/:-@\[-`{-~]+")  # unlike \w, it keeps the vowel signs of Indic scripts
# Thai, Lao, Tibetan, Burmese, Khmer, Japanese and Chinese put no space between words.
UNSPACED_SIGNS = "\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_UNSPACED = re.compile(f"[{UNSPACED_SIGNS}]")


def is_free_text(values: pd.Series) -> bool:
    """Return whether these cells are sentences, as opposed to names or a few standard answers."""
    filled = values[values != ""]
    distinct = filled.drop_duplicates()
    if len(distinct) < 10:
        return False
    mean_words = np.mean([_count_words(cell[:200]) for cell in distinct.head(500)])
    if 2 * len(distinct) >= len(filled):
        return bool(mean_words >= 2.5)
    return bool(mean_words >= 5 and len(distinct) > 50)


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
    return list(dict.fromkeys(chain(*map(_token_ngrams, plain.split()), pairs)))


@lru_cache(2**14)
def _token_ngrams(token: str) -> tuple[str, ...]:
    """Return the n-grams inside one token: its words, character runs and non-ASCII characters."""
    padded = f" {token} "
    runs = (padded[n : n + size] for size in (2, 3, 4) for n in range(len(padded) - size + 1))
    signs = (sign for sign in token if not sign.isascii())  # an emoji or a hanzi is a word
    return (*(WORD_MARK + word for word in _WORD.findall(token)), *runs, *signs)


class Vocabulary(NamedTuple):
    """The commonest n-grams of some texts.

    Args:
        description: the keys to add to the column's description.
        unknown: for each text that was counted, the share of its n-grams that would be unknown if
            that text had been left out. This makes it comparable with the share of a new text.
    """

    description: dict[str, Any]
    unknown: dict[str, float]


def fit_vocabulary(values: pd.Series, units: np.ndarray, most: int, min_rows: int) -> Vocabulary:
    """Keep up to `most` n-grams, each of which is in `min_rows` different texts, and at least two.

    Args:
        units: for each text, the number of its group, or else of its row. A unit counts once.
        min_rows: above 1, it also keeps e-mail addresses and long numbers out.
    """
    cells = pd.DataFrame({"text": values.to_numpy(object), "unit": units})
    cells = cells[cells["text"] != ""].drop_duplicates("text").sample(frac=1, random_state=0)
    lengths = cells["text"].map(len).clip(upper=MOST_CHARACTERS)
    cells = cells[lengths.cumsum() <= _COUNTED_CHARACTERS]
    texts = cells["text"].tolist()
    by_unit: dict[int, list[str]] = defaultdict(list)
    for text, unit in zip(texts, cells["unit"], strict=True):
        by_unit[unit].append(without_identifiers(text[:MOST_CHARACTERS]) if min_rows > 1 else text)
    counts = Counter[str]()
    for unit_texts in by_unit.values():
        counts.update(set(chain.from_iterable(map(ngrams, unit_texts))))
    ranked = sorted(counts.values(), reverse=True)
    min_count = max(2, min_rows, ranked[most] + 1 if len(ranked) > most else 0)
    unknown = {}
    longest = 0
    for text in texts:
        gram_counts = np.fromiter(map(counts.__getitem__, ngrams(text)), np.int64)
        unknown[text] = float((gram_counts <= min_count).sum() / max(1, len(gram_counts)))
        longest = max(longest, int((gram_counts >= min_count).sum()))
    known = "\n".join(sorted(gram for gram, count in counts.items() if count >= min_count))
    slots = min(MOST_SLOTS, max(_FEWEST_SLOTS, 2 * longest))
    return Vocabulary({"vocabulary": known, "slots": slots}, unknown)


@lru_cache(16)
def numbering(vocabulary: str) -> dict[str, int]:
    """Map each n-gram of a vocabulary to its id, starting at 1."""
    return {gram: number for number, gram in enumerate(vocabulary.split("\n"), 1) if gram}


def token_width(column: Mapping[str, Any]) -> int:
    """Return how many n-gram and token ids a column adds to an encoded row."""
    return int(column.get("slots", 0) + column.get("tokens", 0))


class Tokenized(NamedTuple):
    """The encoded texts of a column.

    Args:
        numbers: the n-gram and token ids, as [N, slots + tokens], padded with 0.
        unknown: the share of each text's n-grams that are not in the vocabulary.
        length: ln(1 + the number of n-grams) for each text.
        cut: whether each text was truncated.
    """

    numbers: np.ndarray
    unknown: np.ndarray
    length: np.ndarray
    cut: np.ndarray


def tokenize(texts: Sequence[str] | np.ndarray, column: Mapping[str, Any]) -> Tokenized:
    slots = column["slots"]
    id_of = numbering(column["vocabulary"]).get
    numbers = np.zeros((len(texts), token_width(column)), np.float32)
    total, known = np.zeros((2, len(texts)))
    for row, text in enumerate(texts):
        grams = ngrams(text)
        ids = list(filter(None, map(id_of, grams)))
        total[row] = len(grams)
        known[row] = len(ids)
        numbers[row, : min(slots, len(ids))] = ids[:slots]
    cut = np.fromiter(map(len, texts), int, len(texts)) > MOST_CHARACTERS
    if slots:
        cut |= known > slots
    if "tokenizer" in column:
        encoded = _tokenizer(column["tokenizer"]).encode_batch([x[:MOST_CHARACTERS] for x in texts])
        for row, encoding in enumerate(encoded):
            numbers[row, slots : slots + len(encoding.ids)] = np.add(encoding.ids, 1)
            cut[row] |= bool(encoding.overflowing)
    return Tokenized(numbers, 1 - known / total.clip(1), np.log1p(total), cut)


@lru_cache(4)
def _tokenizer(description: str) -> Any:
    with requires_extra("text"):
        from tokenizers import Tokenizer
    return Tokenizer.from_str(description)


def warn_of_cuts(
    counts: Mapping[str, int], columns: Iterable[Mapping[str, Any]], source: str
) -> None:
    """Warn about truncated texts. `counts` maps a column's name to how many it had."""
    for column in columns:
        if not counts.get(column["name"]):
            continue
        ngrams = f" or {column['slots']:,} n-grams" if column["slots"] else ""
        tokens = f", and the encoder {column['tokens']} tokens" if "tokens" in column else ""
        warn(
            f"in {pluralize(counts[column['name']], 'row')} of {source}, {column['name']!r} is cut "
            f"short. The model reads {MOST_CHARACTERS:,} characters{ngrams}{tokens}."
        )
