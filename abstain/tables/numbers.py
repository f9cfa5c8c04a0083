"""Parsing numbers such as 1,234.5 or 1.234,5 or 1 234,5, also with a currency or per cent sign."""

import pandas as pd

_EXPONENT = r"(?:[eE][+-]?[0-9]+)?%?"
_NUMBER_PATTERNS = {
    ".": r"[+-]?(?:(?:[0-9]+|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.[0-9]*)?|\.[0-9]+)" + _EXPONENT,
    ",": r"[+-]?(?:(?:[0-9]+|[1-9][0-9]{0,2}(?:\.[0-9]{3})+)(?:,[0-9]+)?|,[0-9]+)" + _EXPONENT,
}
_PLAIN = r"(?:-?(?:0|[1-9][0-9]*)(?:[.,][0-9]+)?(?:[eE][+-]?[0-9]+)?)?"
_SPACE = "[ \u00a0\u202f'’]"
_DECORATED = "[^0-9.,eE+-]|-$"


def undecorated(text: pd.Series) -> pd.Series:
    """Remove currency signs and spaces between thousands, and rewrite (5) and 5- as -5."""
    if not text.str.contains(_DECORATED).any():
        return text
    for pattern, replacement in (
        ("−", "-"),
        (r"^\((.*)\)$", r"-\1"),
        (r"^(.*[0-9])-$", r"-\1"),
        (f"{_SPACE}?[$€£¥]{_SPACE}?", ""),
        (f"{_SPACE}([0-9]{{3}}|%)", r"\1"),
    ):
        text = text.str.replace(pattern, replacement, regex=True)
    return text


def are_plain(text: pd.Series) -> bool:
    """Return whether all cells are empty or are numbers as programs write them, such as -1.5."""
    return bool(text.str.fullmatch(_PLAIN).all())


def readable(text: pd.Series, mark: str) -> pd.Series:
    """Return a mask of the undecorated cells that are numbers with this decimal mark."""
    return text.str.fullmatch(_NUMBER_PATTERNS[mark]).astype(bool)


def to_numbers(text: pd.Series, mark: str) -> pd.Series:
    """Parse undecorated cells, with NaN for those that are not numbers with this decimal mark."""
    text = text.where(text.str.fullmatch(_NUMBER_PATTERNS[mark]), "nan")
    digits = text.str.replace("," if mark == "." else ".", "").str.replace(",", ".")
    percent = digits.str.endswith("%").astype(bool)
    values = digits.str.rstrip("%").astype("float64[pyarrow]").astype("float64")
    return values.mask(percent, values / 100)
