"""Judging a batch of new rows: its columns, the model's decisions, and with labels its promises."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import betaincinv

from abstain.decisions import drift
from abstain.decisions.certificate import Limit
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.promises import Promise
from abstain.deploy.labelled import ScoredRows, TrainingRows, read_rows
from abstain.deploy.model import Model
from abstain.deploy.monitor.baseline import Baseline, margins_above
from abstain.deploy.monitor.findings import Check, Findings
from abstain.deploy.monitor.state import editing_state, read_state
from abstain.deploy.output import AUDIT
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import pluralize
from abstain.tables.columns import Column
from abstain.tables.delimited import Hints
from abstain.tables.rates import levels
from abstain.tables.spread import describe_columns

FEWEST_ROWS = 50
DELTA = 0.05  # the chance of ever raising a false alarm on a promise
_LEVEL = 0.01  # the chance of any other false alarm in one batch
_MAX_UNLABELLED = 0.05  # the share of a sample's answered rows that may lack a label
_PROMISE_NAMES = {"max_error": "error", "max_missed": "missed", "max_rejection": "reviews"}


@dataclass(frozen=True)
class Monitor:
    """Compares batches with a model's baseline.

    Args:
        name: the path of the run or the ONNX file.
        folder: where the state and the page go by default.
    """

    name: str
    folder: Path
    model: Model
    baseline: Baseline
    training: TrainingRows

    def judge(self, data: Any, hints: Hints, state: Path | None = None) -> Findings:
        """Run all checks on a batch. Its labels are added to the evidence in the `state` file."""
        certificate = self.model.certificate
        state_name = f"certified{certificate.number}" if certificate else "own"
        state = state or self.folder / f"{state_name}.json"
        limits = self._limits()
        # Another model's state is refused even if this batch has no labels to add.
        read_state(state, self._owner(), [limit.limit for limit in limits])

        rows = read_rows(self.model, self.training, data, hints, labelled_only=False)
        count = len(rows.sample)
        if count < FEWEST_ROWS:
            raise InputError(
                f"{rows.name} has {pluralize(count, 'row')}, too few to judge. Gather at least "
                f"{FEWEST_ROWS}."
            )
        if rows.trained_on.any():
            warn(
                f"the model has trained on {rows.trained_on.sum():,} of these rows, which flatters "
                "it."
            )
        findings = Findings(self.name, rows.name, count, self.model.rule)
        outcomes = rows.outcomes(self.model.policy.thresholds)
        level = _LEVEL / (2 + len(self._columns()))
        self._check_rates(outcomes, level, findings)
        self._estimate_error(outcomes, findings)
        if limits and rows.sample.labelled.any():
            evidence = self._add_evidence(rows, outcomes, limits, state, findings)
            self._check_promises(limits, evidence, state, findings)
        self._check_columns(rows, level, findings)
        return findings

    def _owner(self) -> dict[str, Any]:
        number = self.model.certificate.number if self.model.certificate else 0
        return {"weights": self.baseline.checksum, "id": self.baseline.run_id, "rule": number}

    def _columns(self) -> list[Column]:
        """Return the columns that can be compared with the training rows."""
        return self.model.schema.columns or [] if self.baseline.reference else []

    def _limits(self) -> list[Limit]:
        """Return the certificate's promises, or else the highest error that held-out rows allow."""
        if self.model.certificate:
            return list(self.model.certificate.limits)
        errors = self.baseline.errors
        if errors is None or errors == self.baseline.answers:
            return []
        upper_bound = betaincinv(errors + 1, self.baseline.answers - errors, 1 - DELTA / 2)
        return [Limit("max_error", float(upper_bound))]

    def _check_rates(self, outcomes: Outcomes, level: float, findings: Findings) -> None:
        baseline = self.baseline
        rates = {"sent to review": (baseline.abstentions, outcomes.decisions.abstain)}
        if self.model.guard_limits:
            rates["unfamiliar"] = (baseline.unfamiliar, outcomes.decisions.unfamiliar)
        for name, (events_before, mask) in rates.items():
            before = events_before, baseline.samples
            change = drift.rate_change(before, (int(mask.sum()), len(mask)), level)
            expected = events_before / baseline.samples
            findings.checks.append(
                Check("rate", name, expected, float(mask.mean()), _status(change))
            )

    def _estimate_error(self, outcomes: Outcomes, findings: Findings) -> None:
        baseline = self.baseline
        margins = margins_above(self.model.policy.thresholds, outcomes)
        if baseline.errors is None or not len(margins):
            return
        estimate = float(np.interp(margins, baseline.scores, baseline.error_rates).mean())
        expected = baseline.errors / baseline.answers
        findings.checks.append(
            Check("estimate", "error, estimated", expected, estimate, "estimate")
        )
        findings.notes.append(
            "The estimated error among the answers assumes that a score still means what it "
            "did. It is no bound, and cannot see labels change."
        )

    def _add_evidence(
        self,
        rows: ScoredRows,
        outcomes: Outcomes,
        limits: list[Limit],
        path: Path,
        findings: Findings,
    ) -> list[drift.Evidence]:
        """Add the batch's fair sample to the state, and return the evidence on each promise."""
        fair = _fair_sample(rows, outcomes)
        with editing_state(path, self._owner(), [limit.limit for limit in limits]) as state:
            repeated = state.count(rows.hashes)
            if repeated:
                findings.notes.append(
                    f"{repeated:,} of these rows had come before, and count once."
                )
            counted = fair & ~rows.trained_on
            counted[:repeated] = False
            for limit, evidence in zip(limits, state.evidence, strict=True):
                needs_label = limit.kind != "max_rejection"
                usable = counted & rows.sample.labelled if needs_label else counted
                evidence.add(*Promise.of(limit, rows.prices.classes).count_in(outcomes, usable))
        return state.evidence

    def _check_promises(
        self, limits: list[Limit], evidence: list[drift.Evidence], path: Path, findings: Findings
    ) -> None:
        certified = self.model.certificate is not None
        # Without a certificate, half of δ is spent on the bound from the held-out rows.
        delta = DELTA / len(limits) if certified else DELTA / 2
        for limit, so_far in zip(limits, evidence, strict=True):
            name = _PROMISE_NAMES[limit.kind]
            if limit.class_name:
                name += f" for {limit.class_name!r}"
            share = so_far.events / so_far.trials if so_far.trials else None
            if share is None:
                status = "untested"
            elif so_far.refutes(delta):
                status = "alarm"
            else:
                status = "may be chance" if share > so_far.limit else "ok"
            name += f", on {so_far.trials:,} rows"
            findings.checks.append(Check("promise", name, so_far.limit, share, status))
        source = "the certificate's limit" if certified else "the most that held-out rows allow"
        findings.notes.append(
            f"Labels are tested against {source}, over all batches in {path}. Such an alarm stays "
            "until you certify again or delete that file."
        )

    def _check_columns(self, rows: ScoredRows, level: float, findings: Findings) -> None:
        reference = self.baseline.reference
        columns = self._columns()
        if not (reference and columns):
            if self.model.schema.columns:
                findings.notes.append(
                    "This run keeps nothing to compare columns with. A newer one would."
                )
            return
        assert rows.raw.features is not None
        before = reference["columns"]
        after = describe_columns(rows.raw.features, columns, reference)["columns"]
        checks = [_check_column(x, before[x["name"]], after[x["name"]], level) for x in columns]
        findings.checks += sorted(checks, key=lambda check: -(check.shift or 0))
        findings.notes.append(
            "A column has moved by the share of its rows that would have to change to restore it. "
            f"An alarm takes {drift.LEAST_SHIFT:.0%}, and more than chance explains."
        )


def _check_column(
    column: Column, before: dict[str, Any], after: dict[str, Any], level: float
) -> Check:
    """Compare a column's two distributions, and pick the figure that shows the change best."""
    old_counts = np.array(before["counts"])
    new_counts = np.array(after["counts"])
    kind = column["kind"]
    change = drift.shift_between(old_counts, new_counts, kind != "category", level)
    shares = np.stack([old_counts / old_counts.sum(), new_counts / new_counts.sum()])
    moves = abs(shares[1] - shares[0])
    most_moved = int(moves.argmax())
    due_to_gaps = moves[-1] >= change.size - 1e-12 > 0

    if kind == "text" and not due_to_gaps:
        measure = "share of n-grams unknown"
        expected, found = before["mean"], after["mean"]
    elif kind == "number" and not due_to_gaps:
        measure = "mean" if before["median"] == after["median"] else "median"
        expected, found = before[measure], after[measure]
    elif kind == "category" and most_moved < len(old_counts) - 1:
        measure = f"share of {levels(column)[most_moved]!r}"
        expected, found = shares[:, most_moved].tolist()
    else:
        measure = "share empty or unseen" if kind == "category" else "share empty"
        expected, found = shares[:, -1].tolist()
    return Check("column", column["name"], expected, found, _status(change), change.size, measure)


def _status(change: drift.Change) -> str:
    if change.alarming:
        return "alarm"
    if change.large:
        return "may be chance"
    return "small" if change.real else "ok"


def _fair_sample(rows: ScoredRows, outcomes: Outcomes) -> np.ndarray:
    """Return a mask of the rows whose labels speak for all: the audit, or the whole batch."""
    answered = ~outcomes.decisions.abstain
    lacks_label = answered & ~rows.sample.labelled
    audit = rows.flags(AUDIT)
    sample = np.ones_like(answered)
    if audit is not None:
        whole_batch_labelled = lacks_label.sum() <= _MAX_UNLABELLED * answered.sum()
        only_audited_and_reviewed = (audit | ~answered).all()
        if only_audited_and_reviewed or not whole_batch_labelled:
            sample = audit
    lacking = (sample & lacks_label).sum()
    needed = (sample & answered).sum()
    if lacking > _MAX_UNLABELLED * needed:
        kind = "answered" if audit is None else "audited"
        raise InputError(
            f"{lacking:,} of the {needed:,} {kind} rows of {rows.name} have no label, and "
            "those of reviewed rows say nothing of them. Label the rows that `predict --audit 2%` "
            "marks, and keep its column `audit`; or leave the labels out."
        )
    return sample
