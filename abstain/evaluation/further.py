"""What `abstain test` does for --scores and --shift, on one run or on all of a sweep's."""

from collections.abc import Callable, Sequence
from pathlib import Path

from abstain.config.identity import grouped
from abstain.evaluation.scores import compare_scores
from abstain.evaluation.sets import ShiftedSet
from abstain.evaluation.shift import shift_records
from abstain.evaluation.subject import Subject
from abstain.reports.entries import read_entries
from abstain.reports.further import FurtherTests
from abstain.runs.run import Run
from abstain.runs.sweep_folder import SweepFolder
from abstain.runtime.errors import InputError
from abstain.runtime.messages import info


def evaluate_further(
    folder: Path,
    subject_of: Callable[[Run], Subject],
    scores: Sequence[str],
    sets: Sequence[ShiftedSet],
    run_dir: Path | None,
) -> FurtherTests:
    """Compare post-hoc `scores`, test on further `sets`, or both."""
    if run_dir and not scores:
        raise InputError(
            "--run_dir saves a new run that decides by a post-hoc score. Name the score with "
            "--scores."
        )
    if SweepFolder(folder).started:
        if scores:
            raise InputError(
                f"--scores takes one run, and {folder} is a sweep. Name one of its trials, or "
                "sweep model.confidence."
            )
        return _test_sweep(folder, subject_of, sets)

    run = Run(folder)
    run.require_finished()
    about_sets = [
        f"{', '.join(shifted.name for shifted in alike)}: {alike[0].about}."
        for alike in grouped(sets, lambda shifted: shifted.about)
    ]
    if not scores:
        return FurtherTests(folder, shift_records(subject_of(run), sets), about_sets)
    records, notes = compare_scores(subject_of(run), scores, sets, run_dir)
    return FurtherTests(folder, records, [*notes, *about_sets])


def _test_sweep(
    folder: Path, subject_of: Callable[[Run], Subject], sets: Sequence[ShiftedSet]
) -> FurtherTests:
    runs = [entry.run for entry in read_entries(folder) if entry.status == "finished"]
    if not runs:
        raise InputError(f"no trial of {folder} has finished. Run its sweep first.")
    records = []
    for number, run in enumerate(runs, start=1):
        records += [{"trial": run.folder.name} | x for x in shift_records(subject_of(run), sets)]
        if number in (1, len(runs)) or number % 10 == 0:
            info(f"{number}/{len(runs)} tested")
    return FurtherTests(folder, records, [])
