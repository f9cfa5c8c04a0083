"""`abstain report`, `abstain certify` and `abstain export` as functions."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from abstain.api.run import Folder, as_run
from abstain.deploy import certify as certifying
from abstain.deploy.export import export_run
from abstain.deploy.guarantee import Guarantee, Limits
from abstain.deploy.labelled import labelled_outputs
from abstain.deploy.rules import latest_certificate
from abstain.reports.options import ReportOptions
from abstain.reports.report import write_report
from abstain.runtime.errors import for_python, reworded, warn
from abstain.tables.delimited import ALL_HINTS, Hints


def report(
    folders: Folder | Sequence[Folder],
    *,
    columns: Sequence[str] = (),
    names: Mapping[str, str] | None = None,
    order: Sequence[str] = (),
    spread: str = "ci95",
    select: Sequence[str] = (),
    output: Folder | None = None,
) -> pd.DataFrame:
    """Write the tables, figures and page of `abstain report`, and return the rows of table.csv.

    Args:
        folders: a run or a sweep, or several to merge.
        columns: the table's metrics, such as `["abstention_loss", "aurc", "error@90"]`.
        names: what to call methods, such as `{"chow": "Softmax"}`.
        order: the methods to put first.
        spread: what follows ±: "ci95", half the 95% interval, or "std".
        select: swept keys, of which only the value that is best on validation data is kept.
        output: by default report/ in the first folder.

    Example:
        >>> report("runs/sweep-vehicle", columns=["abstention_loss", "aurc"])  # doctest: +SKIP
    """
    paths = [folders] if isinstance(folders, str | os.PathLike) else folders
    with reworded(for_python):
        options = ReportOptions(
            _listed(select), _listed(columns), names or {}, _listed(order), spread
        )
        made = write_report(list(map(Path, paths)), Path(output) if output else None, options)
    return pd.DataFrame(made.records)


def certify(
    run: Folder,
    data: Folder | None = None,
    *,
    max_error: Limits = None,
    max_missed: Limits = None,
    max_rejection: float | None = None,
    confidence: float = 0.9,
    trust: Collection[str] = (),
    **hints: str,
) -> dict[str, Any] | None:
    """Store a certificate, as `abstain certify` does, and return it with its `summary` in words.

    Where the data supports none, it warns why, and returns None.

    Args:
        run: a run, or its folder.
        data: the path of new labelled data. By default the saved test split, which needs no model.
        max_error: the most that may be wrong, as a share of the answers. In a dict by class, of
            the answers that name it; there the key None stands for all.
        max_missed: by class, the most of its samples that may get a wrong answer.
        max_rejection: the most that may go to review, as a share of all.
        confidence: the chance with which the promise holds.
        trust: the modules of the run's own code that may be imported.
        hints: `encoding`, `sheet`, `decimal` and `date_order`, for a table.

    Example:
        >>> certify("runs/biopsies", max_error=0.02)["threshold"]  # doctest: +SKIP
    """
    with as_run(run, trust).opened() as (stored, trusted):
        guarantee = Guarantee.of(max_error, max_missed, max_rejection, confidence)
        reading, before = Hints(**hints, prefix=""), stored.certificate_numbers()
        if data is None:
            reading.warn_if_given(ALL_HINTS, "without data")
        labelled = labelled_outputs(stored, Path(data) if data else None, reading, trusted)
        summary = certifying.certify(stored, labelled, guarantee)
        if stored.certificate_numbers() == before:
            warn(" ".join(summary.split()))
            return None
        return latest_certificate(stored) | {"summary": summary}


def export(
    run: Folder,
    output: Folder | None = None,
    *,
    certified: bool = False,
    trust: Collection[str] = (),
) -> Path:
    """Write a run's model and decision rule as ONNX, as `abstain export` does, and return the path.

    Args:
        run: a run, or its folder. For one of live objects, give what `fit` or `open_run` returned.
        output: a new file. By default one in the run's export/.
        certified: decide by the run's latest certificate, not by its own rule.
        trust: the modules of the run's own code that may be imported.

    Example:
        >>> export("runs/biopsies", "biopsies.onnx")  # doctest: +SKIP
    """
    with as_run(run, trust).opened() as (stored, trusted):
        return export_run(stored, Path(output) if output else None, certified, trusted)


def _listed(given: Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)
