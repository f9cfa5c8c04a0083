"""What `abstain test` does for --scores and --shift, on one run or on all of a sweep's."""

import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from abstain.config.identity import grouped
from abstain.evaluation.scores import compare_scores
from abstain.evaluation.sets import ShiftedSet
from abstain.evaluation.shift import shift_records, shift_table
from abstain.evaluation.subject import Subject
from abstain.reports.entries import options_for, read_entries
from abstain.reports.options import ReportOptions
from abstain.reports.rows import make_blocks, make_rows
from abstain.reports.tables.plain import for_terminal
from abstain.reports.tables.table import make_table
from abstain.runs.run import Run
from abstain.runs.sweep_folder import SweepFolder
from abstain.runtime.errors import InputError
from abstain.runtime.messages import info, printable

_ON_SCORES = (
    "Shares are in %, and lower is better. Each score's threshold is the cheapest on validation "
    "data. To make a score the rule, choose it by its val AURC, and add --run_dir."
)


class Findings(NamedTuple):
    text: str
    records: list[dict[str, Any]]


def evaluate_further(
    folder: Path,
    subject_of: Callable[[Run], Subject],
    scores: Sequence[str],
    sets: Sequence[ShiftedSet],
    run_dir: Path | None,
) -> Findings:
    if run_dir and not scores:
        raise InputError("--run_dir is for a run with a new rule. Name that with --scores.")
    if SweepFolder(folder).started:
        if scores:
            raise InputError(
                f"--scores takes one run, and {folder} is a sweep. Name one of its trials, or "
                "sweep model.confidence."
            )
        return _of_sweep(folder, subject_of, sets)
    (run := Run(folder)).require_finished()
    subject, costs = subject_of(run), run.prices().costs
    notes = [
        f"{', '.join(each.name for each in alike)}: {alike[0].about}."
        for alike in grouped(sets, lambda each: each.about)
    ]
    if scores:
        comparison = compare_scores(subject, scores, sets, run_dir)
        records, tables = comparison.records, comparison.tables(costs)
        notes = [_ON_SCORES, *comparison.notes, *notes]
    else:
        records = shift_records(subject, sets)
        tables = [shift_table(records, costs)]
    lines = (line for note in notes for line in textwrap.wrap(printable(note), 100))
    return Findings("\n\n".join([*(each.text() for each in tables), "\n".join(lines)]), records)


def _of_sweep(
    folder: Path, subject_of: Callable[[Run], Subject], sets: Sequence[ShiftedSet]
) -> Findings:
    runs, records = [x.run for x in read_entries(folder) if x.status == "finished"], []
    if not runs:
        raise InputError(f"no trial of {folder} has finished. Run its sweep first.")
    for number, run in enumerate(runs, start=1):
        records += [{"trial": run.folder.name} | x for x in shift_records(subject_of(run), sets)]
        if number in (1, len(runs)) or not number % 10:
            info(f"{number}/{len(runs)} tested")
    options = options_for(entries := read_entries(folder), ReportOptions())
    return Findings(for_terminal(make_table(make_blocks(make_rows(entries)), options)), records)
