"""`abstain test --scores --shift` and `abstain ensemble` as functions."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from abstain.api.digest import digest_of
from abstain.api.objects import Objects
from abstain.api.run import FinishedRun, Folder
from abstain.config.live import live_name
from abstain.evaluation.ensembles import make_ensembles
from abstain.evaluation.further import evaluate_further
from abstain.evaluation.sets import named_sets
from abstain.evaluation.subject import Subject
from abstain.runtime.errors import InputError, for_python, reworded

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
    objects, trusted = _context(run, trust)
    with reworded(for_python):
        listed = [scores] if isinstance(scores, str) or callable(scores) else scores
        names = [each if isinstance(each, str) else _named(each, objects) for each in listed]
        if not (names or shift):
            raise InputError("give scores, shift or both.")
        if run_dir and any(map(callable, listed)):
            raise InputError("a run's rule needs a name. Put it in a file: 'my_file.my_score'.")
        sets = named_sets([shift] if isinstance(shift, str) else shift)
        with objects.handed_in():
            new = Path(run_dir) if run_dir else None
            found = evaluate_further(Path(run), lambda x: Subject(x, trusted), names, sets, new)
    return pd.DataFrame(found.records)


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
    objects, trusted = _context(given[0] if given else "", trust)
    with reworded(for_python), objects.handed_in():
        made = make_ensembles(list(map(Path, given)), Path(run_dir) if run_dir else None, trusted)
    return [FinishedRun(folder, objects, trusted) for folder in made]


def _context(run: Folder, trust: Collection[str]) -> tuple[Objects, list[str]]:
    trusted = [trust] if isinstance(trust, str) else list(trust)
    if isinstance(run, FinishedRun):
        return run.objects, [*trusted, *run.trust]
    return Objects(), trusted


def _named(function: Callable[..., Any], objects: Objects) -> str:
    name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    return objects.add(live_name(name, digest_of(function)), function)
