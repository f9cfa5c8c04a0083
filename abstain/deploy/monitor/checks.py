"""Judging a batch of new rows: its columns, the model's decisions, and with labels its promises."""

from dataclasses import dataclass, replace
from pathlib import Path

from abstain.decisions.segments import segment_figures
from abstain.deploy.labelled import ScoredRows
from abstain.deploy.model import Model
from abstain.deploy.monitor.baseline import Baseline
from abstain.deploy.monitor.batch import Batch
from abstain.deploy.monitor.changes import Comparison
from abstain.deploy.monitor.evidence import Watched
from abstain.deploy.monitor.findings import Findings
from abstain.deploy.monitor.limits import LimitChecks
from abstain.deploy.monitor.state import Added, editing_state, read_state
from abstain.deploy.sampled import SampledRows
from abstain.deploy.segments import (
    describe_uncovered,
    segment_names,
    segments_in,
    without_rare_segments,
)
from abstain.deploy.text_tables import segment_tables
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import pluralize
from abstain.tables.privacy import MIN_ROWS

FEWEST_ROWS = 50  # to look for changes in
_MOST_OTHER_DECISIONS = 0.01  # the share of a file's decisions that rounding may explain


@dataclass(frozen=True)
class Monitor:
    """Compares batches with a model's baseline.

    Args:
        name: the path of the run or the ONNX file.
        folder: where the state and the page go by default.
        min_rows: how many rows, or groups, a segment must have for the page to name it.
    """

    name: str
    folder: Path
    model: Model
    baseline: Baseline
    min_rows: int = MIN_ROWS

    def judge(
        self,
        rows: ScoredRows,
        declared_random: bool,
        id_column: str | None,
        path: Path | None,
        by: str | None = None,
    ) -> Findings:
        """Run all checks on a batch. Its labels are added to the state in the file `path`.

        Args:
            by: the column whose segments to show. By default that of the certificate.
        """
        certificate = self.model.certificate
        number = certificate.number if certificate else 0
        path = path or self.folder / (f"certified{number}.json" if number else "own.json")
        owner = {"weights": self.baseline.checksum, "id": self.baseline.run_id, "rule": number}
        _require_usable(rows)
        if certificate and certificate.by and certificate.by in rows.cells:
            segment = segments_in(rows.cells[certificate.by], certificate.segments)
            rows = replace(rows, sample=replace(rows.sample, segment=segment))
            by = by or certificate.by
        thresholds = self.model.policy.thresholds
        sampled = SampledRows.of(rows, thresholds, self.baseline.workload, declared_random)
        batch = Batch(rows, sampled, rows.outcomes(thresholds), number, self.baseline.workload)
        findings = Findings(self.name, rows.name, len(rows.sample), self.model.rule)
        _note_other_decisions(batch, findings)
        if certificate and certificate.by:
            findings.notes += describe_uncovered(certificate, rows.sample.segment, rows.name)
        if by:
            self._add_segments(batch, by, findings)

        random = batch.random & batch.originals
        comparison = Comparison(self.model, self.baseline, batch.outcomes.select(random), findings)
        looks_for_changes = batch.random.sum() >= FEWEST_ROWS
        review_counts = batch.review_counts
        if review_counts:
            comparison.check_review_counts(*review_counts)
        elif looks_for_changes:
            comparison.check_review_rate()
        if looks_for_changes:
            comparison.check_decisions()
        else:
            findings.notes.append(_why_no_comparison(batch))
        reviews = batch.fair_reviews()
        if reviews.any():
            comparison.check_reviews(batch.outcomes.select(reviews))

        watched = Watched.all_of(self.model, self.baseline)
        if watched and rows.sample.labelled.any():
            with editing_state(path, owner) as state:
                added = batch.add_to(state, id_column)
            _note_known_cases(added, findings)
        else:
            state = read_state(path, owner)
        LimitChecks(batch, comparison).add(watched, state, path)
        if looks_for_changes:
            features = rows.raw.features
            comparison.check_columns(None if features is None else features[random])
        return findings

    def _add_segments(self, batch: Batch, by: str, findings: Findings) -> None:
        """Add the figures of each segment in the batch's fair sample."""
        segment = segments_in(batch.rows.cells[by])
        segment_names(segment, by)
        fair = batch.fair
        fair = replace(fair, sample=replace(fair.sample, segment=segment[fair.sample.index]))
        has_probabilities = fair.sample.predictions.logits.shape[1] > 0  # an ONNX file gives none
        large_mistake = None if has_probabilities else self.baseline.stake
        findings.by = by
        findings.segments = segment_figures(
            without_rare_segments(fair, self.min_rows), large_mistake
        )
        findings.tables = segment_tables(by, findings.segments, fair.prices, " in this batch")


def _require_usable(rows: ScoredRows) -> None:
    count = len(rows.sample)
    if count < FEWEST_ROWS and not rows.sample.labelled.any():
        raise InputError(
            f"{rows.name} has {pluralize(count, 'row')}, too few to judge. Gather at least "
            f"{FEWEST_ROWS}."
        )
    if rows.trained_on.any():
        warn(
            f"the run has learnt from {rows.trained_on.sum():,} of these rows, which flatters its "
            "figures."
        )


def _why_no_comparison(batch: Batch) -> str:
    if batch.has_only_reviews:
        return (
            "All these rows went to review, so they are not compared with the usual rows. To look "
            "for changes, give the whole batch. If this is a whole batch, add --labels random."
        )
    note = (
        f"There was no check for drift, which needs at least {FEWEST_ROWS} rows of a whole batch "
        "or of its audit."
    )
    if batch.rows.queue:
        return f"{note} To compare the columns, give the file that this queue was made from."
    return note


def _note_known_cases(added: Added, findings: Findings) -> None:
    if added.known:
        findings.notes.append(f"{added.known:,} of these rows had come before, and count once.")
    if added.relabelled:
        findings.notes.append(f"For {added.relabelled:,} of them, a new label replaces the old.")


def _note_other_decisions(batch: Batch, findings: Findings) -> None:
    if batch.rows.queue and not batch.rows.queue.is_own.all():
        findings.notes.append("An earlier run made this queue. The figures are those of this run.")
        return
    differs = batch.sampled.reviewed != batch.outcomes.decisions.abstain
    if differs.mean() > _MOST_OTHER_DECISIONS:
        findings.notes.append(
            f"The column `abstain` differs from this rule in {pluralize(differs.sum(), 'row')}, as "
            "it would after --budget, under other costs, or if the inputs were overwritten. The "
            "figures are those of this rule."
        )
