"""The part of a run's report on segments: those of `--by`, and any category that stands out."""

from dataclasses import dataclass, field, replace

import numpy as np

from abstain.decisions.outcomes import Outcomes
from abstain.decisions.segments import LEVEL, Standout, segment_figures, standouts
from abstain.deploy.segments import (
    MOST_SEGMENTS,
    NO_TRUE_LABELS,
    OwnTable,
    min_rows_of,
    require_segment_column,
    segment_names,
    segments_in,
    without_rare_segments,
)
from abstain.deploy.text_tables import TextTable, segment_tables
from abstain.reports.review import Review
from abstain.runs.run import Run
from abstain.runtime.errors import InputError
from abstain.runtime.messages import pluralize
from abstain.tables import marks
from abstain.tables.names import as_text, codes, positions
from abstain.tables.privacy import MIN_ROWS

_MOST_STANDOUTS = 3
_MOST_AGREEMENT = 0.7  # of a column with the labels or the answers, beyond which it restates them
_MARKS = marks.REVIEWED, marks.AUDIT, marks.RULE, marks.SUGGESTION, marks.REASON


@dataclass(frozen=True)
class SegmentFindings:
    """What a report says of segments.

    Args:
        tables: those of `--by`.
        standouts: a sentence on each category whose errors stand out.
        search: what was done to find those.
    """

    tables: list[TextTable] = field(default_factory=list)
    standouts: list[str] = field(default_factory=list)
    search: str = ""


def segment_findings(run: Run, review: Review, by: str | None) -> SegmentFindings:
    """Read the run's table again, for the segments of the rows in `review`."""
    outcomes = review.outcomes
    sample = outcomes.sample
    if by is not None:
        require_segment_column(by, run.model_record().data)
        if not sample.has_true_labels:
            raise InputError(NO_TRUE_LABELS)
    elif not (sample.has_true_labels and "path" in run.config()["data"]["init_args"]):
        return SegmentFindings()
    try:
        if not run.model_record().data.columns:
            return SegmentFindings()
        table = OwnTable(run)
    except InputError:
        if by is not None:
            raise
        return SegmentFindings(
            search="No categories were compared, as the run's table is gone or has changed."
        )

    tables = []
    if by is not None:
        segment = table.segments(by, sample)
        segment_names(segment, by)
        in_segments = replace(outcomes, sample=replace(sample, segment=segment))
        figures = segment_figures(without_rare_segments(in_segments, min_rows_of(run)))
        tables = segment_tables(by, figures, outcomes.prices, f", on the {review.kind}")
    if sample.doubt:
        return SegmentFindings(tables)
    categories = _categories(run, table, outcomes)
    found, comparisons = standouts(outcomes, categories, max(MIN_ROWS, min_rows_of(run)))
    sentences = [_in_words(x, review.classes) for x in found[:_MOST_STANDOUTS]]
    return SegmentFindings(tables, sentences, _describe_search(len(found), comparisons))


def _categories(run: Run, table: OwnTable, outcomes: Outcomes) -> dict[str, np.ndarray]:
    """Return the held-out rows' values in each column of categories, feature or not."""
    schema = run.model_record().data
    columns = schema.columns or []
    features = [x["name"] for x in columns if x["kind"] == "category" and not schema.scores]
    others = [x["name"] for x in columns if x["name"] not in features]
    others += filter(None, [schema.target, schema.expert, run.group_column(), *_MARKS])
    held_out = table.cells.iloc[outcomes.sample.index]
    categories = {}
    for name, cells in held_out.items():
        if name not in features:
            if positions([str(name)], others) != [-1]:
                continue
            text = as_text(cells)
            if text.nunique() > min(MOST_SEGMENTS, len(text) / MIN_ROWS):
                continue
            if _restates_the_outcome(codes(text, schema.classes), outcomes):
                continue
        categories[str(name)] = segments_in(cells)
    return categories


def _restates_the_outcome(named: np.ndarray, outcomes: Outcomes) -> bool:
    """Return whether the classes that a column names are mostly the answers, or the labels.

    Each value counts alike. Otherwise any rare flag would agree with a rare class of 0 and 1.
    """
    agreements = (
        np.mean([(classes[named == label] == label).mean() for label in np.unique(named)])
        for classes in (outcomes.decisions.best_guess, outcomes.sample.target)
    )
    return bool(max(agreements) > _MOST_AGREEMENT)


def _in_words(standout: Standout, classes: list[str]) -> str:
    cases = "the cases"
    if standout.label is not None:
        cases += f" that are truly {classes[standout.label]!r}"
    return (
        f"Where {standout.column!r} is {standout.value[:60]!r}, {standout.inside:.1%} of {cases} "
        f"get a wrong answer, against {standout.outside:.1%} elsewhere."
    )


def _describe_search(found: int, comparisons: int) -> str:
    if not comparisons:
        return ""
    tests = pluralize(comparisons, "test")
    search = f"The report ran {tests} to look for a category with more wrong answers than the rest."
    if not found:
        return f"{search} None stands out beyond chance, though few rows can hide a real gap."
    unlisted = found - _MOST_STANDOUTS
    more = f" {unlisted} more columns have such a category." if unlisted > 0 else ""
    return (
        f"{search} They are corrected for their number, so luck alone would make a category stand "
        f"out in at most {LEVEL:.0%} of reports.{more} To see all values of a column, add --by "
        "with its name."
    )
