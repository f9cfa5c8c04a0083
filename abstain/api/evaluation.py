"""`abstain test --scores --shift` and `abstain ensemble` as functions."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from abstain.api.handed import HandedObjects
from abstain.api.run import FinishedRun, Folder, opened, optional_path
from abstain.config.live import live_name
from abstain.config.slots import METHOD
from abstain.reports.further import FurtherTests
from abstain.runtime.errors import InputError
from abstain.runtime.process import importing_torch
from abstain.tables.delimited import ALL_HINTS, Hints

Score = str | Callable[..., Any]


def evaluate(
    run: Folder,
    *,
    scores: Score | Sequence[Score] = (),
    shift: str | Sequence[str] | Mapping[str, Any] = (),
    run_dir: Folder | None = None,
    trust: Collection[str] = (),
) -> pd.DataFrame:
    """Compare post-hoc confidence scores, or test a run on shifted data.

    This does what `abstain test` does with `--scores` and `--shift`.

    Args:
        run: a run, or its folder. If you give only `shift`, it may also be a sweep. If the run was
            trained with live objects, pass what `fit` returned.
        scores: "all", the names of confidence scores, or functions of `logits` and `features`.
        shift: the names of built-in test sets, such as "noise-3". For your own test sets, pass a
            dict from a name to a path or a Dataset.
        run_dir: if given, a new run is saved in this folder. That run decides by the one score that
            `scores` names.
        trust: the names of the modules with your own code that the run may import. Importing a
            module runs its code, so no others are imported.

    Returns:
        A table with one row for each score and test set.

    Example:
        >>> evaluate("runs/cifar", scores="all", shift=["noise-3"])  # doctest: +SKIP
    """
    return pd.DataFrame(evaluate_run(run, scores, shift, run_dir, trust).records)


def evaluate_run(
    run: Folder,
    scores: Score | Sequence[Score],
    shift: str | Sequence[str] | Mapping[str, Any],
    run_dir: Folder | None,
    trust: Collection[str],
    accelerator: str = "auto",
    hints: Mapping[str, str] | None = None,
) -> FurtherTests:
    """Do the work of `evaluate`, and return the records with their notes."""
    with opened(run, trust) as (stored, trusted):
        with importing_torch():
            from abstain.evaluation.further import evaluate_further
            from abstain.evaluation.sets import named_sets
            from abstain.evaluation.subject import Subject

        objects = _objects_of(run)
        listed = [scores] if isinstance(scores, str) or callable(scores) else scores
        names = [score if isinstance(score, str) else _named(score, objects) for score in listed]
        if not (names or shift or run_dir):
            raise InputError("give scores, shift or both.")
        if run_dir and any(map(callable, listed)):
            raise InputError(
                "run_dir saves a run, which must be able to import its score. Put the function in "
                "a file, and pass its name, such as 'my_file.my_score'."
            )
        reading = Hints(**hints or {})
        if not shift:
            reading.warn_if_given(ALL_HINTS, "without an INPUT")
        sets = named_sets([shift] if isinstance(shift, str) else shift)
        subject_of = partial(Subject, trust=trusted, accelerator=accelerator, hints=reading)
        with objects.handed_in():
            return evaluate_further(stored.folder, subject_of, names, sets, optional_path(run_dir))


def ensemble(
    folders: Folder | Sequence[Folder],
    run_dir: Folder | None = None,
    *,
    trust: Collection[str] = (),
) -> list[FinishedRun]:
    """Average runs that differ only in their seed, as `abstain ensemble` does.

    Args:
        folders: a sweep, or a list of runs. If the runs were trained with live objects, pass what
            `fit` returned.
        run_dir: the new run's folder, if there is only one ensemble. By default each ensemble goes
            in the sweep's ensembles/ folder.
        trust: the names of the modules with your own code that the run may import. Importing a
            module runs its code, so no others are imported.

    Returns:
        One new run, a deep ensemble, for each config among the runs.

    Example:
        >>> (mean,) = ensemble("runs/sweep-vehicle")  # doctest: +SKIP
    """
    given = [folders] if isinstance(folders, str | os.PathLike) else list(folders)
    first = given[0] if given else ""
    with opened(first, trust) as (_, trusted):
        with importing_torch():
            from abstain.evaluation.ensembles import make_ensembles
        made = make_ensembles(list(map(Path, given)), optional_path(run_dir), trusted)
    return [FinishedRun(folder, _objects_of(first), trusted) for folder in made]


def _objects_of(run: Folder) -> HandedObjects:
    return run.objects if isinstance(run, FinishedRun) else HandedObjects()


def _named(function: Callable[..., Any], objects: HandedObjects) -> str:
    from abstain.api.digest import digest_of

    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    return objects.add(live_name(name, digest_of(function, METHOD)), function)
