"""Numbers as people write them: 1,234.5 or 1.234,5 or 1 234,5, with a currency or in per cent."""

import pandas as pd

_EXPONENT = r"(?:[eE][+-]?[0-9]+)?%?"
_WRITTEN = {
    ".": r"[+-]?(?:(?:[0-9]+|[1-9][0-9]{0,2}(?:,[0-9]{3})+)(?:\.[0-9]*)?|\.[0-9]+)" + _EXPONENT,
    ",": r"[+-]?(?:(?:[0-9]+|[1-9][0-9]{0,2}(?:\.[0-9]{3})+)(?:,[0-9]+)?|,[0-9]+)" + _EXPONENT,
}
_SPACE = "[ \u00a0\u202f'’]"
_DECORATED = "[^0-9.,eE+-]|-$"


def undecorated(text: pd.Series) -> pd.Series:
    if not text.str.contains(_DECORATED).any():
        return text
    for pattern, plain in (
        ("−", "-"),
        (r"^\((.*)\)$", r"-\1"),
        (r"^(.*[0-9])-$", r"-\1"),
        (f"{_SPACE}?[$€£¥]{_SPACE}?", ""),
        (f"{_SPACE}([0-9]{{3}}|%)", r"\1"),
    ):
        text = text.str.replace(pattern, plain, regex=True)
    return text


def readable(text: pd.Series) -> dict[str, pd.Series]:
    """Return, for each decimal mark, which of these undecorated cells are numbers."""
    return {mark: text.str.fullmatch(pattern).astype(bool) for mark, pattern in _WRITTEN.items()}


def to_numbers(text: pd.Series, mark: str) -> pd.Series:
    """Parse undecorated cells, with NaN where one is no number under this decimal mark."""
    text = text.where(text.str.fullmatch(_WRITTEN[mark]), "nan")
    digits = text.str.replace("," if mark == "." else ".", "").str.replace(",", ".")
    percent = digits.str.endswith("%").astype(bool)
    values = digits.str.rstrip("%").astype("float64[pyarrow]").astype("float64")
    return values.mask(percent, values / 100)
