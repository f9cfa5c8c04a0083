"""Dates as people write them. One with a time zone is moved to UTC."""

import threading
import warnings

import pandas as pd

_ONE_AT_A_TIME = threading.Lock()  # the filters of warnings belong to all threads
_TIME = r"(?:(?:,? +|T)[0-9]{1,2}:[0-9]{2}.*)?"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
_DAY, _YEAR = "[0-9]{1,2}(?:st|nd|rd|th|\\.)?", "(?:[0-9]{4}|[0-9]{2})"
_YEAR_FIRST = rf"[0-9]{{4}}[-/.][0-9]{{1,2}}[-/.][0-9]{{1,2}}{_TIME}"
_YEAR_LAST = rf"^([0-9]{{1,2}})[-/.] ?([0-9]{{1,2}})[-/.] ?({_YEAR})({_TIME})$"
_IN_WORDS = rf"(?:[a-z]+,? )?(?:{_DAY}[ -]{_MONTH}|{_MONTH}[ -]{_DAY}),?[ -]{_YEAR}{_TIME}"
_DATE = f"(?:{_YEAR_FIRST}|{_YEAR_LAST[1:-1]}|{_IN_WORDS})"


def look_like_dates(text: pd.Series) -> pd.Series:
    return text.str.fullmatch(_DATE, case=False).astype(bool)


def orders(text: pd.Series) -> tuple[set[str], pd.Series]:
    """Return the orders of day and month that some cell shows, and the cells that need one."""
    text = text[text.str.fullmatch(_YEAR_LAST).astype(bool)]
    first, second = (
        text.str.replace(_YEAR_LAST, n, regex=True).astype(int) for n in (r"\1", r"\2")
    )
    dotted = text.str.match(r"[0-9]+\.").any() and not (second > 12).any()  # day first by custom
    shown = {"dmy": (first > 12).any() or dotted, "mdy": (second > 12).any()}
    return {order for order, holds in shown.items() if holds}, text[first != second]


def may_start_with_year(text: pd.Series) -> bool:
    """Return whether the dates are such as 23-07-28, and all make sense with the year first."""
    first, second, last = _fields(text)
    two_digits = (first.str.len() == 2).all() and (last.str.len() == 2).all()
    valid = (second.astype(int) <= 12).all() and last.astype(int).between(1, 31).all()
    return bool(len(first) and two_digits and valid)


def starts_with_year(text: pd.Series, usual: str | None) -> bool | None:
    """Tell whether dates that `may_start_with_year` do so, or return None if they do not show it.

    Days take many more values than years. Where they do not, the `usual` order counts, and then
    the custom that a year comes first only before a dash.
    """
    first, _, last = _fields(text)
    firsts, lasts = first.nunique(), last.nunique()
    if (~first.astype(int).between(1, 31)).mean() > 0.1 or lasts >= max(20, 3 * firsts):
        return True
    if usual and firsts < max(20, 3 * lasts):
        return usual == "ymd"
    dashed = text.str.match("[0-9]+-").any()
    return None if (firsts <= 2 * lasts if dashed else lasts > 2 * firsts) else False


def _fields(text: pd.Series) -> list[pd.Series]:
    text = text[text.str.fullmatch(_YEAR_LAST).astype(bool)].drop_duplicates()
    return [text.str.replace(_YEAR_LAST, field, regex=True) for field in (r"\1", r"\2", r"\3")]


def to_dates(text: pd.Series, order: str) -> pd.Series:
    """Parse dates, with NaT where a cell is none. A two-digit year is one from 1969 to 2068."""
    text = text.where(look_like_dates(text), "")
    rewritten = {"dmy": r"\3-\2-\1\4", "mdy": r"\3-\1-\2\4", "ymd": r"\1-\2-\3\4"}[order]
    for pattern, plain in (
        (_YEAR_LAST, rewritten),
        (r"^((?:69|[7-9][0-9])-[0-9]+-)", r"19\1"),
        (r"^([0-9]{2}-[0-9]+-)", r"20\1"),
    ):
        text = text.str.replace(pattern, plain, regex=True)
    dates = _parse(text, "ISO8601")
    # The lenient reader would take month 13 for a day.
    left = dates.isna() & (text != "") & ~text.str.match(r"[0-9]{4}.(?:1[3-9]|[2-9][0-9])")
    if left.any():
        dates = dates.mask(left, _parse(text.where(left, ""), "mixed"))
    return dates


def in_utc(dates: pd.Series) -> pd.Series:
    return pd.to_datetime(dates, utc=True).dt.tz_localize(None).dt.as_unit("us")


def _parse(text: pd.Series, form: str) -> pd.Series:
    with _ONE_AT_A_TIME, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return in_utc(pd.to_datetime(text, format=form, errors="coerce", utc=True))
