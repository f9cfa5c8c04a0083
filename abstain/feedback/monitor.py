"""Judging a batch of new rows: its columns, the model's decisions, and with labels its promises."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import betaincinv

from abstain.decisions import drift
from abstain.decisions.promises import Promise
from abstain.deploy.certificates import promises_of
from abstain.deploy.certify import count_events
from abstain.deploy.guarantee import numbered
from abstain.deploy.output import AUDIT
from abstain.deploy.trained import TrainedModel, open_model
from abstain.feedback.batch import NewBatch, read_batch
from abstain.feedback.findings import Check, Findings, require_free
from abstain.feedback.state import editing_state, read_state
from abstain.losses.rule import is_guarded
from abstain.metrics.summary import Outputs, reported_split
from abstain.runs import layout
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import pluralize
from abstain.tables.columns import Column
from abstain.tables.delimited import Hints
from abstain.tables.rates import levels
from abstain.tables.spread import describe_columns

FEWEST_ROWS = 50
_LEVEL = 0.01  # the chance of any false alarm in a batch, without labels
DELTA = 0.05  # and with labels, that of one ever
_UNLABELLED = 0.05  # the share of a sample that may lack its labels
_LIMITED = {"max_error": "error", "max_missed": "missed", "max_rejection": "reviews"}


class Monitor:
    """Compares batches with the run's training rows and held-out outputs, under one rule."""

    def __init__(self, run: Run, certified: bool | None, trust: Collection[str]) -> None:
        """By default, the rule is that of the latest certificate, if there is one."""
        run.require_finished()
        certified = bool(run.certificate_numbers()) if certified is None else certified
        self.run, self.model = run, open_model(run, certified, trust)
        self.reference, self.split = run.reference(), reported_split(run.result())
        self.held_out = _under(self.model, run.outputs(self.split))

    def judge(self, data: Any, hints: Hints, state: Path | None = None) -> Findings:
        promises, folder = self._promises(), self.run.folder
        number = (self.model.certificate or {}).get("number", 0)
        owner = {
            "weights": self.run.weights_checksum(),
            "id": self.run.record()["id"],
            "rule": number,
        }
        path = (
            state or folder / layout.MONITOR / f"{f'certified{number}' if number else 'own'}.json"
        )
        limits = [each["limit"] for each in promises]
        read_state(path, owner, limits)  # to refuse another's, though the batch have no labels

        batch = read_batch(self.run, self.model, data, hints)
        if (rows := len(batch.prints)) < FEWEST_ROWS:
            raise InputError(
                f"{batch.name} has {pluralize(rows, 'row')}, too few to judge. Gather at least "
                f"{FEWEST_ROWS}."
            )
        if batch.seen.any():
            warn(f"the model has trained on {batch.seen.sum():,} of these rows, which flatters it.")
        found = Findings(str(folder), batch.name, rows, self.model.rule)
        decided = _under(self.model, batch.outputs)
        level = _LEVEL / (2 + len(self._columns()))
        found.checks += self._of_decisions(decided, level, found.notes)
        if promises and (sample := _fair_sample(batch, decided)) is not None:
            with editing_state(path, owner, limits) as memory:
                if old := memory.count(batch.prints):
                    found.notes.append(f"{old:,} of these rows had come before, and count once.")
                counted = sample & (np.arange(rows) >= old) & ~batch.seen
                for each, evidence in zip(promises, memory.evidence, strict=True):
                    promise = numbered(each, batch.prices.classes)
                    evidence.add(*_events(promise, decided, batch.labelled, counted))
            found.checks += self._of_promises(promises, memory.evidence, path, found.notes)
        found.checks += self._of_columns(batch, level, found.notes)
        return found

    def _columns(self) -> list[Column]:
        return (self.reference and self.model.schema.columns) or []

    def _promises(self) -> list[dict[str, Any]]:
        """Return the certificate's; or else that the error is at most what held-out rows allow."""
        if self.model.certificate:
            return promises_of(self.model.certificate)
        errors, refused, samples = map(int, self.held_out.counts())
        if not self.held_out.labels.exact or errors == samples - refused:
            return []
        limit = betaincinv(errors + 1, samples - refused - errors, 1 - DELTA / 2)
        return [{"kind": "max_error", "limit": float(limit), "class": None}]

    def _of_decisions(self, decided: Outputs, level: float, notes: list[str]) -> Iterator[Check]:
        both = self.held_out, decided
        marks = {"sent to review": [each.decision().abstain for each in both]}
        if self.model.limits:
            marks["unfamiliar"] = [is_guarded(each.acceptance) for each in both]
        for name, (before, after) in marks.items():
            counts = [(int(each.sum()), len(each)) for each in (before, after)]
            status = _status(drift.rate_change(counts[0], counts[1], level))
            expected, found = (events / trials for events, trials in counts)
            yield Check("rate", name, expected, found, status)
        known, answered = (each.rows(~each.decision().abstain) for each in both)
        if known.labels.exact and len(known.target) and len(answered.target):
            score, wrong = known.acceptance.double().numpy(), known.wrong.double().numpy()
            estimate = drift.estimated_error(score, wrong, answered.acceptance.double().numpy())
            yield Check("estimate", "error, estimated", float(wrong.mean()), estimate, "estimate")
            notes.append(
                "The estimated error among the answers assumes that a score still means what it "
                "did. It is no bound, and cannot see labels change."
            )

    def _of_promises(
        self,
        promises: list[dict[str, Any]],
        evidence: list[drift.Evidence],
        path: Path,
        notes: list[str],
    ) -> Iterator[Check]:
        certified = bool(self.model.certificate)
        for promise, seen in zip(promises, evidence, strict=True):
            broken = seen.refutes(DELTA / (len(promises) if certified else 2))
            name = _LIMITED[promise["kind"]] + f" for {promise['class']!r}" * bool(promise["class"])
            share = seen.events / seen.trials if seen.trials else None
            over = share is not None and share > seen.limit
            status = _status(drift.Change(0, broken, broken or over)) if seen.trials else "untested"
            yield Check("promise", f"{name}, on {seen.trials:,} rows", seen.limit, share, status)
        limit = "the certificate's limit" if certified else "the most that held-out rows allow"
        notes.append(
            f"Labels are tested against {limit}, over all batches in {path}. Such an alarm stays "
            "until you certify again or delete that file."
        )

    def _of_columns(self, batch: NewBatch, level: float, notes: list[str]) -> list[Check]:
        if not (self.reference and (columns := self._columns())):
            if self.model.schema.columns:
                notes.append("This run keeps nothing to compare columns with. A newer one would.")
            return []
        now, checks = describe_columns(batch.inputs.numpy(), columns, self.reference), []
        for column in columns:
            before, after = (each["columns"][column["name"]] for each in (self.reference, now))
            old, new = np.array(before["counts"]), np.array(after["counts"])
            change = drift.shift_between(old, new, column["kind"] != "category", level)
            shares = np.stack([old / old.sum(), new / new.sum()])
            most = int(abs(shares[1] - shares[0]).argmax())
            emptied = abs(shares[1, -1] - shares[0, -1]) >= change.size - 1e-12 > 0
            if column["kind"] == "text" and not emptied:
                measure, values = "share of n-grams unknown", [before["mean"], after["mean"]]
            elif column["kind"] == "number" and not emptied:
                measure = "mean" if before["median"] == after["median"] else "median"
                values = [before[measure], after[measure]]
            elif column["kind"] == "category" and most < len(old) - 1:
                measure, values = (
                    f"share of {levels(column)[most]!r}",
                    shares[:, most].tolist(),
                )
            else:
                unseen = " or unseen" * (column["kind"] == "category")
                measure, values = f"share empty{unseen}", shares[:, -1].tolist()
            status = _status(change)
            checks.append(
                Check("column", column["name"], values[0], values[1], status, change.size, measure)
            )
        notes.append(
            "A column has moved by the share of its rows that would have to change to restore it. "
            f"An alarm takes {drift.LEAST_SHIFT:.0%}, and more than chance explains."
        )
        return sorted(checks, key=lambda each: -(each.shift or 0))


def monitor_run(
    monitor: Monitor, data: Any, hints: Hints, state: Path | None, page: Path | None
) -> tuple[Findings, Path | None]:
    """Judge the batch and write its page, by default in the run, if that can be written to."""
    if page:
        require_free(page)
    found, usual = monitor.judge(data, hints, state), monitor.run.folder / layout.MONITOR
    try:
        found.write_page(written := page or usual / "report.html")
    except InputError as error:  # which must not hide an alarm
        if page and not found.alarms:
            raise
        warn(str(error))
        return found, None
    return found, written


def _under(model: TrainedModel, outputs: Outputs) -> Outputs:
    return outputs.shifted(model.thresholds)


def _status(change: drift.Change) -> str:
    if change.alarming:
        return "alarm"
    return "may be chance" if change.large else "small" if change.real else "ok"


def _fair_sample(batch: NewBatch, decided: Outputs) -> np.ndarray | None:
    """Return the rows whose labels speak for all: the audit, or the whole batch. None has none."""
    if not (labelled := batch.labelled).any():
        return None
    audit, answered = batch.flags(AUDIT), ~decided.decision().abstain.numpy()
    whole = (answered & ~labelled).sum() <= _UNLABELLED * answered.sum()
    only_some_rows = audit is not None and (audit | ~answered).all()
    sample = (
        audit if audit is not None and (only_some_rows or not whole) else np.ones_like(labelled)
    )
    if (lacking := (sample & answered & ~labelled).sum()) > _UNLABELLED * (sample & answered).sum():
        raise InputError(
            f"{lacking:,} of the {(sample & answered).sum():,} "
            f"{'answered' if audit is None else 'audited'} rows of {batch.name} have no label, and "
            "those of reviewed rows say nothing of them. Label the rows that `predict --audit 2%` "
            "marks, and keep its column `audit`; or leave the labels out."
        )
    return sample


def _events(
    promise: Promise, decided: Outputs, labelled: np.ndarray, counted: np.ndarray
) -> tuple[int, int]:
    """Count a promise's events and trials. Only that on reviews needs no label."""
    return count_events(
        promise, decided.rows(counted & (labelled | (promise.kind == "max_rejection")))
    )
