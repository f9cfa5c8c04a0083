"""Parsing amounts with a unit, such as 12 kg, and converting durations and times to seconds."""

import pandas as pd

SECONDS = "seconds of time"
_AMOUNT = r"[-−+(]?[0-9.,][0-9.,' \u00a0\u202f]*?\)?"
_CURRENCY = "EUR|USD|GBP|CHF|JPY|CNY|INR|CAD|AUD"
_UNIT = r"(?:[^\W\d_]|°)\D{0,11}2?"
_WITH_UNIT = rf"^(?:(?P<before>{_CURRENCY}) ?)?(?P<amount>{_AMOUNT}) ?(?P<after>{_UNIT})?$"
_CLOCK = (
    r"^(?:(-?[0-9]+) days?,? \+?)?([0-9]{1,4}):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]+)?))?"
    r"(?: ?([ap])\.?m\.?)?$"
)
_SPAN = r"-?(?:[0-9]+(?:\.[0-9]+)? ?(?:days?|d|hours?|hr|h|minutes?|min|m|seconds?|sec|s|ms) ?)+"
_ISO_SPAN = r"P(?:[0-9]+D)?T(?:[0-9.]+[HMS])+"


def unit_of(text: pd.Series) -> str:
    """Return the unit that nearly all of these distinct cells have: `SECONDS` for times, or ""."""
    # A quick check first: a unit or a time needs a letter or a colon, which few numbers have.
    if not len(text) or text.str.contains(r"[^0-9.,+\- $€£¥%]").mean() < 0.8:
        return ""
    units = _split(text)[1]
    counts = units[units != ""].value_counts()
    # "3 days" is read as a duration: pandas writes them so, and the next file may add hours.
    if len(counts) and counts.iloc[0] >= 0.8 * len(text) and counts.index[0] != "day":
        return str(counts.index[0])
    return SECONDS if to_seconds(text).notna().mean() >= 0.8 else ""


def without_unit(text: pd.Series, unit: str) -> pd.Series:
    """Strip this unit from the cells that have it."""
    amounts, units = _split(text)
    return text.mask(units == unit, amounts)


def to_seconds(text: pd.Series) -> pd.Series:
    """Parse durations and times of day, with NaN where a cell is neither."""
    parts = text.str.lower().str.extract(_CLOCK)
    days, hours, minutes, seconds = (parts[n].astype("float64") for n in range(4))
    afternoon = (parts[4] == "p").fillna(False).astype(bool)
    hours = hours.mask(parts[4].notna(), hours % 12 + 12 * afternoon)
    clock = 86400 * days.fillna(0) + 3600 * hours + 60 * minutes + seconds.fillna(0)
    spans = text.where(text.str.fullmatch(f"{_SPAN}|{_ISO_SPAN}")).astype(object)
    spans = spans.str.replace(r"(?<=[0-9 ])d\b", "D", regex=True)
    return clock.fillna(pd.to_timedelta(spans, errors="coerce").dt.total_seconds())


def _split(text: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return each cell's amount, and its unit in lower case and in the singular."""
    parts = text.astype(object).str.extract(_WITH_UNIT).astype("string").fillna("")
    units = (parts["before"] + parts["after"]).str.strip().str.lower()
    return parts["amount"].str.strip(), units.str.replace(r"(\w\w)s$", r"\1", regex=True)
