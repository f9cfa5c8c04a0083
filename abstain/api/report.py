"""`abstain report` as a function."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from abstain.api.run import Folder, as_list, optional_path
from abstain.reports.options import ReportOptions
from abstain.reports.report import Report, write_report
from abstain.runtime.errors import caller_wording


def report(
    folders: Folder | Sequence[Folder],
    *,
    columns: Sequence[str] = (),
    names: Mapping[str, str] | None = None,
    order: Sequence[str] = (),
    spread: str = "ci95",
    select: Sequence[str] = (),
    against: str | None = None,
    published: bool = False,
    defaults: bool = False,
    samples: bool = False,
    by: str | None = None,
    output: Folder | None = None,
) -> pd.DataFrame:
    """Write the tables, figures and page of `abstain report`, and return the rows of table.csv.

    Args:
        folders: a run or a sweep, or a list of them to report together.
        columns: the table's metrics, such as `["abstention_loss", "aurc", "error@90"]`.
        names: the names to show for methods, such as `{"chow": "Softmax"}`.
        order: the methods to put first.
        spread: what follows ±: "ci95" for half the width of the 95% interval, or "std".
        select: swept keys. For each, only the value that is best on validation data is shown.
        against: a method to test against every other method, with Holm's correction.
        published: also show the figures of Zhang et al., and how the runs differ from their
            protocol.
        defaults: for a search, also show each method's result with its default settings.
        samples: for a single run, show its most doubtful texts or images, and its worst mistakes.
        by: for a single run, a column whose segments to show. It need not be a feature.
        output: the folder to write to. The default is report/ in the first of `folders`.

    Example:
        >>> report("runs/sweep-vehicle", columns=["abstention_loss", "aurc"])  # doctest: +SKIP
    """
    written = make_report(
        folders,
        columns,
        names or {},
        order,
        spread,
        select,
        against,
        published,
        defaults,
        samples,
        by,
        output,
    )
    return pd.DataFrame(written.records)


def make_report(
    folders: Folder | Sequence[Folder],
    columns: Sequence[str],
    names: Mapping[str, str],
    order: Sequence[str],
    spread: str,
    select: Sequence[str],
    against: str | None,
    published: bool,
    defaults: bool,
    samples: bool,
    by: str | None,
    output: Folder | None,
) -> Report:
    """Do the work of `report`, and return all that the command prints too."""
    paths = [folders] if isinstance(folders, str | os.PathLike) else folders
    with caller_wording():
        options = ReportOptions(
            select=as_list(select),
            columns=as_list(columns),
            names=names,
            order=as_list(order),
            spread=spread,
            samples=samples,
            against=against,
            published=published,
            defaults=defaults,
            by=by,
        )
        return write_report(list(map(Path, paths)), optional_path(output), options)
