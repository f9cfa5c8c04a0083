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
    """Judge post-hoc scores, or test on shifted data, and return a row for each score and set.

    Args:
        run: a run or its folder; for `shift` alone, also a sweep's. For one of live objects, give
            what `fit` returned.
        scores: "all", names, or functions of `logits` and `features`.
        shift: built-in test sets, such as "noise-3"; or your own by name, as paths or Datasets.
        run_dir: a folder for a new run, whose rule is the one score that is named.
        trust: the modules of the run's own code that may be imported.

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
            raise InputError("a run's rule needs a name. Put it in a file: 'my_file.my_score'.")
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
    """Make a deep ensemble from the seeds of each config, as `abstain ensemble` does.

    Args:
        folders: a sweep, or several runs. For those of live objects, give what `fit` returned.
        run_dir: the folder of the one ensemble. By default each goes in the sweep's ensembles/.
        trust: the modules of the runs' own code that may be imported.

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
