"""Parsing dates in the formats that people write. Dates with a time zone are converted to UTC."""

import threading
import warnings

import pandas as pd

_WARNINGS_LOCK = threading.Lock()  # warning filters are shared by all threads
_TIME = r"(?:(?:,? +|T)[0-9]{1,2}:[0-9]{2}.*)?"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
_DAY = "[0-9]{1,2}(?:st|nd|rd|th|\\.)?"
_YEAR = "(?:[0-9]{4}|[0-9]{2})"
_YEAR_FIRST = rf"[0-9]{{4}}[-/.][0-9]{{1,2}}[-/.][0-9]{{1,2}}{_TIME}"
_YEAR_LAST = rf"^([0-9]{{1,2}})[-/.] ?([0-9]{{1,2}})[-/.] ?({_YEAR})({_TIME})$"
_IN_WORDS = rf"(?:[a-z]+,? )?(?:{_DAY}[ -]{_MONTH}|{_MONTH}[ -]{_DAY}),?[ -]{_YEAR}{_TIME}"
_DATE = f"(?:{_YEAR_FIRST}|{_YEAR_LAST[1:-1]}|{_IN_WORDS})"


def look_like_dates(text: pd.Series) -> pd.Series:
    return text.str.fullmatch(_DATE, case=False).astype(bool)


def orders(text: pd.Series) -> tuple[set[str], pd.Series]:
    """Return the orders ("dmy", "mdy") that the cells give evidence of, and the ambiguous cells.

    Only dates that end with the year count. A cell is ambiguous if swapping its first two fields
    changes it, so that an order is needed to read it.
    """
    text = text[text.str.fullmatch(_YEAR_LAST).astype(bool)]
    first, second = (
        text.str.replace(_YEAR_LAST, field, regex=True).astype(int) for field in (r"\1", r"\2")
    )
    # Dates written with dots have the day first by convention.
    dotted = text.str.match(r"[0-9]+\.").any() and not (second > 12).any()
    evidence = {"dmy": (first > 12).any() or dotted, "mdy": (second > 12).any()}
    return {order for order, holds in evidence.items() if holds}, text[first != second]


def may_start_with_year(text: pd.Series) -> bool:
    """Return whether the dates look like 23-07-28, and all are valid with the year first."""
    first, second, last = _fields(text)
    two_digits = (first.str.len() == 2).all() and (last.str.len() == 2).all()
    valid = (second.astype(int) <= 12).all() and last.astype(int).between(1, 31).all()
    return bool(len(first) and two_digits and valid)


def starts_with_year(text: pd.Series, usual: str | None) -> bool | None:
    """Return whether dates such as 23-07-28 have the year first, or None if that is unclear.

    The main evidence is that days take many more distinct values than years. If that does not
    decide, the `usual` order (that of the training data) does. The last resort is the convention
    that only dates written with dashes put the year first.
    """
    first, _, last = _fields(text)
    distinct_first = first.nunique()
    distinct_last = last.nunique()
    if (~first.astype(int).between(1, 31)).mean() > 0.1 or distinct_last >= max(
        20, 3 * distinct_first
    ):
        return True
    if usual and distinct_first < max(20, 3 * distinct_last):
        return usual == "ymd"
    dashed = text.str.match("[0-9]+-").any()
    unclear = distinct_first <= 2 * distinct_last if dashed else distinct_last > 2 * distinct_first
    return None if unclear else False


def _fields(text: pd.Series) -> list[pd.Series]:
    """Return the three fields, as text, of the distinct dates written like 28-07-23."""
    text = text[text.str.fullmatch(_YEAR_LAST).astype(bool)].drop_duplicates()
    return [text.str.replace(_YEAR_LAST, field, regex=True) for field in (r"\1", r"\2", r"\3")]


def to_dates(text: pd.Series, order: str) -> pd.Series:
    """Parse dates, with NaT for cells that are not dates. Two-digit years mean 1969 to 2068."""
    text = text.where(look_like_dates(text), "")
    year_first = {"dmy": r"\3-\2-\1\4", "mdy": r"\3-\1-\2\4", "ymd": r"\1-\2-\3\4"}[order]
    for pattern, replacement in (
        (_YEAR_LAST, year_first),
        (r"^((?:69|[7-9][0-9])-[0-9]+-)", r"19\1"),
        (r"^([0-9]{2}-[0-9]+-)", r"20\1"),
    ):
        text = text.str.replace(pattern, replacement, regex=True)
    dates = _parse(text, "ISO8601")
    # Retry with the lenient parser, except for months above 12, which it would read as days.
    retry = dates.isna() & (text != "") & ~text.str.match(r"[0-9]{4}.(?:1[3-9]|[2-9][0-9])")
    if retry.any():
        dates = dates.mask(retry, _parse(text.where(retry, ""), "mixed"))
    return dates


def in_utc(dates: pd.Series) -> pd.Series:
    """Convert dates to UTC and drop the time zone. The result has microsecond resolution."""
    return pd.to_datetime(dates, utc=True).dt.tz_localize(None).dt.as_unit("us")


def _parse(text: pd.Series, date_format: str) -> pd.Series:
    with _WARNINGS_LOCK, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return in_utc(pd.to_datetime(text, format=date_format, errors="coerce", utc=True))
