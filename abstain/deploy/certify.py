"""Certifying a run on held-out rows."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from abstain.decisions import all_labels
from abstain.decisions.certificate import Certificate, Limit
from abstain.decisions.costs import LOSS
from abstain.decisions.guarantees import FEWEST_TO_JUDGE, ThresholdSearch, implied_cost
from abstain.decisions.labels_needed import LabelsNeeded, labels_needed
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.promises import Promise, in_each_segment
from abstain.decisions.sample import LabelledSample
from abstain.decisions.sampling import REVIEW, Doubt
from abstain.decisions.segments import segment_figures
from abstain.decisions.thresholds import Thresholds
from abstain.deploy.held_out import HeldOutRows
from abstain.deploy.sampled import labelled_part, without_strays
from abstain.deploy.segments import OwnTable, min_rows_of
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, require, warn
from abstain.tables.prices import find_class

Limits = float | Mapping[Any, float] | None  # one for all classes, or by class, where None is all
_LEAST_GAIN = 0.25  # the share of all labels that must be calibration rows, for those to be used


@dataclass(frozen=True)
class Certified:
    """A certificate that has been stored.

    Args:
        outcomes, uncertified: of its rule and of the run's own, on the rows that have a label.
        unlabelled: the number of further rows, which have counted as the worst case.
        blanks: the same for the rows that `fit` has left out of the run's own table.
    """

    certificate: Certificate
    outcomes: Outcomes
    uncertified: Outcomes
    unlabelled: int
    blanks: int = 0


class Shortfall(NamedTuple):
    """A segment in which the promises are not shown.

    Args:
        labels: how many labelled rows it has.
        needed: how many it would take, or None if no number would.
    """

    segment: str
    labels: int
    needed: LabelsNeeded | None


@dataclass(frozen=True)
class NotCertified:
    """Why the samples have not shown the promises.

    Args:
        data: what the samples are called.
        earlier: the number of the certificate that still applies, if there is one.
        doubt: why the samples may not be fair, if that is the cause.
        unsupported: the promises that such samples can never show, if they can show others.
        unfamiliar: the share of the samples that the guard sends to review.
        labels_needed: how many new labels would do, or None if no number would.
        by, shortfalls: the column of segments, and those that would fail even by themselves.
        blanks: the number of stray rows without a label, which have counted as the worst case.
    """

    limits: Sequence[Limit]
    confidence: float
    data: str
    samples: int
    earlier: int | None
    doubt: Doubt | None = None
    unsupported: Sequence[Limit] = ()
    unfamiliar: float = 0.0
    labels_needed: LabelsNeeded | None = None
    by: str | None = None
    shortfalls: Sequence[Shortfall] = ()
    blanks: int = 0


def parse_limits(max_error: Limits, max_missed: Limits, max_rejection: float | None) -> list[Limit]:
    """Return the promises that a caller asks for."""
    asked = {"max_error": max_error, "max_missed": max_missed, "max_rejection": max_rejection}
    limits = []
    for kind, given in asked.items():
        by_class = given if isinstance(given, Mapping) else {None: given}
        for name, limit in by_class.items():
            if limit is None:
                continue
            require(0 < limit < 1, f"--{kind}", "above 0 and below 1, such as 0.02", limit)
            if kind == "max_missed" and name is None:
                raise InputError("--max_missed needs a class, as in fraud=0.25.")
            limits.append(Limit(kind, limit, None if name is None else str(name)))
    if not limits:
        raise InputError("give at least one of --max_error, --max_missed and --max_rejection.")
    return limits


def can_use_all_labels(run: Run, limits: Sequence[Limit]) -> bool:
    """Return whether to certify the run on its calibration rows too.

    That takes another model's answers and ranking, which no cost may have changed.
    """
    if run.outputs("val").predictions.uncalibrated is None or run.policy().rule != "probability":
        return False
    # Beside other limits, a class's threshold is chosen before the test, and that needs labels.
    kinds = {limit.kind == "max_error" and limit.class_name is not None for limit in limits}
    return len(kinds) == 1 or not run.result()["test"]


def certify(
    run: Run,
    data: HeldOutRows,
    limits: Sequence[Limit],
    confidence: float,
    to_limit: bool,
    by: str | None = None,
) -> Certified | NotCertified:
    """Look for thresholds that are shown to keep all limits, and store them as a certificate.

    Args:
        by: one of the data's `columns`. The limits must then hold in each of its segments.
    """
    limits = _with_class_spelling(limits, data.classes[: data.prices.answers])
    promises = [Promise.of(limit, data.classes) for limit in limits]
    _require_fair_reviews(data, limits)
    segments = data.columns[by].names if by else []
    if by:
        data = _in_segments(run, data, by)
    data = _as_evidence(data, can_use_all_labels(run, limits))
    run.checksum()  # to report damaged weights, whether or not anything is stored
    sample = data.sample
    earlier = max(run.certificate_numbers(), default=None)
    failure = NotCertified(
        limits, confidence, data.name, int(sample.labelled.sum()), earlier, by=by
    )
    if sample.doubt:
        pairs = zip(limits, promises, strict=True)
        lost = [limit for limit, promise in pairs if not promise.survives(sample.doubt)]
        if lost:
            unsupported = lost if sample.doubt.absent else []
            return replace(failure, doubt=sample.doubt, unsupported=unsupported)

    if not data.prices.are_grades:
        _warn_if_trivial(data, promises)
    min_rows = min_rows_of(run)

    def search(names: Sequence[str]) -> tuple[Thresholds, LabelledSample] | None:
        # A certificate names its segments, and no file that is handed on may name a rare value.
        if any(len(np.unique(sample.units[sample.in_segment(x)])) < min_rows for x in names):
            return None
        return _search(run, data, in_each_segment(promises, names), 1 - confidence, to_limit)

    found = search(segments)
    if found is None:
        failing = [name for name in segments if search([name]) is None]
        return _explained(failure, data, promises, segments, failing)
    thresholds, shown_on = found
    labelled = labelled_part(without_strays(shown_on), data.name)
    outcomes = Outcomes.of(labelled, data.prices, thresholds)
    unnumbered = Certificate(
        0,
        limits,
        confidence,
        thresholds.shared,
        {data.classes[label]: value for label, value in thresholds.by_class.items()},
        _evidence(data, shown_on, outcomes, thresholds),
        thresholds.uncalibrated,
        by=by,
        segments=segments,
    )
    uncertified = Outcomes.of(labelled, data.prices)
    unlabelled = len(shown_on) - len(labelled)
    blanks = shown_on.rows_worth(shown_on.blank_weight)
    certificate = run.add_certificate(unnumbered)
    certified = Certified(certificate, outcomes, uncertified, unlabelled, blanks)
    if not labelled.doubt:
        _warn_if_looser(certified)
        _warn_of_rare_classes(promises, outcomes)
    return certified


def _in_segments(run: Run, data: HeldOutRows, by: str) -> HeldOutRows:
    """Put the sample in its segments. The validation rows' segments only help to aim the tests."""
    val = data.val
    with suppress(InputError):  # the run's own table may be gone, or lack the column
        val = replace(val, segment=OwnTable(run).segments(by, val, data.columns[by].names))
    return replace(data, sample=data.in_segments(by), val=val)


def _search(
    run: Run, data: HeldOutRows, promises: Sequence[Promise], delta: float, to_limit: bool
) -> tuple[Thresholds, LabelledSample] | None:
    """Return certified thresholds with the sample that has shown them, or None.

    The run's own rule is tested on the rows that it has not learnt from. Where the data holds many
    others, most of δ goes to a test of the uncalibrated scores on all rows.
    """
    found = []
    if data.trained_on.any():
        all_rows_delta = delta * (1 if data.trained_on.all() else all_labels.SHARE_OF_DELTA)
        delta -= all_rows_delta
        cost_log_odds = run.policy().cost_log_odds
        on_all_rows = _with_blanks(promises, data.sample)
        thresholds = all_labels.certify_uncalibrated(
            on_all_rows, data.sample, run.unlabelled(), cost_log_odds, all_rows_delta, to_limit
        )
        found.append((thresholds, data.sample))
    if not data.trained_on.all():
        unseen = data.sample.select(~data.trained_on)
        search = ThresholdSearch(_with_blanks(promises, unseen), unseen, data.val, delta, to_limit)
        found.insert(0, (search.run(), unseen))

    def preference(thresholds: Thresholds) -> tuple[bool, float]:
        outcomes = Outcomes.of(data.labelled(), data.prices, thresholds)
        if to_limit:  # go as far as the limits allow
            reviews = outcomes.tally.abstentions
            return True, -reviews if all(x.kind == "max_rejection" for x in promises) else reviews
        return not thresholds.are_the_models_own, outcomes.mean_cost()

    passed = [(_within(sample, promises, x), sample) for x, sample in found if x is not None]
    return min(passed, key=lambda pair: preference(pair[0]), default=None)


def _with_blanks(promises: Sequence[Promise], sample: LabelledSample) -> list[Promise]:
    """Make the promises allow for the rows that were left out of the sample for lack of a label."""
    return [promise._replace(blank_weight=sample.blank_weight) for promise in promises]


def _within(
    sample: LabelledSample, promises: Sequence[Promise], thresholds: Thresholds
) -> Thresholds:
    """If the sample lacks the doubtful rows, answer no row that is less sure than all it has."""
    if not (sample.doubt and REVIEW in sample.doubt.absent):
        return thresholds
    least = float(np.nextafter(thresholds.ranked(sample.predictions).ranking.min(), -np.inf))
    by_class = {label: max(value, least) for label, value in thresholds.by_class.items()}
    if all(promise.label is not None for promise in promises):
        return replace(thresholds, by_class=by_class)
    return replace(thresholds, shared=max(thresholds.shared, least), by_class=by_class)


def _explained(
    failure: NotCertified,
    data: HeldOutRows,
    promises: Sequence[Promise],
    segments: Sequence[str],
    failing: Sequence[str],
) -> NotCertified:
    """Add the cause to a search that has found nothing.

    Args:
        segments, failing: all segments, and those for which it finds nothing even by themselves.
    """
    sample = without_strays(data.sample)
    if not sample.labelled.all():
        answered = sample.predictions.ranking > 0
        unsupported = [
            limit
            for limit, promise in zip(failure.limits, promises, strict=True)
            if _is_lost_to_blanks(promise, sample, answered)
        ]
        if unsupported:
            return replace(failure, doubt=data.labelled().doubt, unsupported=unsupported)
    known = sample
    has_plain_validation = data.val.has_true_labels and not (
        data.val.doubt or data.trained_on.any()
    )
    is_unweighted = sample.sampling_weight is None and data.val.sampling_weight is None
    if has_plain_validation and is_unweighted and (data.val.segment is not None or not segments):
        known = LabelledSample.concatenate([sample, data.val.without_copies()])
    delta = 1 - failure.confidence
    shortfalls = []
    for name in failing:
        rows = known.in_segment(name)
        alike = known.select(rows) if rows.sum() >= FEWEST_TO_JUDGE else known
        labels = int((sample.in_segment(name) & sample.labelled).sum())
        shortfalls.append(Shortfall(name, labels, labels_needed(promises, alike, delta)))
    needed = None if failing else labels_needed(in_each_segment(promises, segments), known, delta)
    return replace(
        failure,
        unfamiliar=float(np.average(sample.predictions.unfamiliar, weights=sample.row_weights)),
        labels_needed=needed,
        shortfalls=shortfalls,
        blanks=len(data.sample) - len(sample) + sample.rows_worth(sample.blank_weight),
    )


def _is_lost_to_blanks(promise: Promise, sample: LabelledSample, answered: np.ndarray) -> bool:
    """Return whether the rows without a label could break a promise all by themselves."""
    worst = promise.rate(sample, answered).estimate or 0
    best = promise.rate(sample, answered, at_best=True).estimate or 0
    return worst - best > promise.limit / 2


def _with_class_spelling(limits: Sequence[Limit], classes: Sequence[str]) -> list[Limit]:
    """Spell each limit's class as the model does."""
    spelt = [
        replace(limit, class_name=find_class(limit.class_name, classes, f"--{limit.kind}"))
        if limit.class_name
        else limit
        for limit in limits
    ]
    if len({(limit.kind, limit.class_name) for limit in spelt}) < len(spelt):
        raise InputError("a class has two limits of one kind. Leave one out.")
    return spelt


def _require_fair_reviews(data: HeldOutRows, limits: Sequence[Limit]) -> None:
    """Refuse a limit on reviews where leaving out the training rows would hide reviews.

    Only labelled rows are learnt from. If others lack a label, those are mostly the answered ones.
    """
    limits_reviews = any(limit.kind == "max_rejection" for limit in limits)
    if limits_reviews and data.trained_on.any() and not data.sample.labelled.all():
        raise InputError(
            f"the run has learnt from labelled rows of {data.name}, and the rest has too many "
            "unlabelled rows to show how many go to review. Give a new batch for --max_rejection."
        )


def _as_evidence(data: HeldOutRows, can_use_all_labels: bool) -> HeldOutRows:
    """Return the data without copies or useless training rows, or say why it can prove nothing."""
    if not data.sample.has_true_labels:
        raise InputError(
            "a certificate counts errors, and this run's test split has no negative labels to "
            f"count them by. Have a random sample labelled {data.classes[1]!r} or "
            f"{data.classes[0]!r}, and give it as INPUT."
        )
    kept = np.ones(len(data.sample), bool) if data.sample.repeat is None else ~data.sample.repeat
    if not kept.any():
        raise InputError(
            f"all samples of {data.name} are copies of training rows, so they prove nothing. "
            "Give new labelled data as INPUT."
        )
    if not kept.all():
        warn(f"copies of other samples add no evidence, and are left out: {(~kept).sum():,}.")

    trained_on = data.trained_on
    if trained_on.any() and not data.is_separable:
        trained_on = np.ones_like(trained_on)
    if trained_on.any() and not (can_use_all_labels and trained_on.mean() >= _LEAST_GAIN):
        kept &= ~trained_on
        count = data.trained_on.sum()
        seen = f"the run has seen {count:,} of the samples of {data.name} in training"
        if not (kept & data.sample.labelled).any():
            raise InputError(
                f"{seen}, so they prove nothing. Give new labelled data, or no INPUT for the test "
                "split."
            )
        warn(f"{seen}, so those are left out.")
    sample = replace(data.sample.select(kept), repeat=None)
    return replace(data, sample=sample, trained_on=trained_on[kept])


def _evidence(
    data: HeldOutRows, sample: LabelledSample, outcomes: Outcomes, thresholds: Thresholds
) -> dict[str, Any]:
    """Return what a certificate records of its sample. `outcomes` cover the labelled rows."""
    reviewed = thresholds.decide(sample.predictions).abstain
    evidence = {
        "data": data.name,
        "samples": len(outcomes.sample),
        "groups": None if sample.group is None else len(np.unique(sample.group)),
        "made_at": datetime.now(UTC).isoformat(timespec="seconds"),
        **outcomes.metrics(),
        "rejection_ratio": float(np.average(reviewed, weights=sample.row_weights)),
        "class_shares": outcomes.class_shares(),
    }
    if sample.segment is not None:
        evidence["segment_figures"] = segment_figures(outcomes)
    has_one_threshold = not thresholds.by_class and data.val.expert is None
    if data.prices.costs.is_plain and has_one_threshold and not outcomes.sample.doubt:
        evidence["implied_cost"] = implied_cost(
            outcomes.sample.weighted(outcomes.sample.row_weights), thresholds.shared
        )
    return evidence


def _overall_error_limit(promises: Sequence[Promise]) -> float | None:
    overall = (x.limit for x in promises if x.kind == "max_error" and x.label is None)
    return next(overall, None)


def _warn_if_trivial(data: HeldOutRows, promises: Sequence[Promise]) -> None:
    """Warn if always naming the commonest class would keep the limit on the error."""
    limit = _overall_error_limit(promises)
    labelled = labelled_part(without_strays(data.sample), data.name)
    counts = np.bincount(labelled.target, labelled.row_weights)
    error = 1 - counts.max() / counts.sum()
    if limit is not None and error <= limit and not labelled.doubt:
        warn(
            f"always naming {data.classes[counts.argmax()]!r} errs on only {error:.2%}, which "
            "would pass already. So this limit says nothing about the rarer classes."
        )


def _warn_if_looser(certified: Certified) -> None:
    before = certified.uncertified
    after = certified.outcomes
    more_answers = int(before.tally.abstentions - after.tally.abstentions)
    if more_answers <= 0 or after.mean_cost() <= before.mean_cost():
        return
    costs = after.prices.costs
    measure = LOSS if costs.is_plain else "the cost of a case"
    warn(
        f"this certificate is looser than the run's own rule: it answers {more_answers:,} more of "
        f"these samples, which takes {measure} from {costs.with_unit(before.mean_cost())} to "
        f"{costs.with_unit(after.mean_cost())}. "
        "A lower limit on the error, or a higher one on reviews, makes it stricter."
    )


def _warn_of_rare_classes(promises: Sequence[Promise], outcomes: Outcomes) -> None:
    """Warn of each rare class that has no promise, and fares far worse than the whole does."""
    if outcomes.prices.are_grades:
        return
    protected = {promise.label for promise in promises if promise.kind == "max_missed"}
    limit = _overall_error_limit(promises) or 0.1
    missed, _, rows = outcomes.by_class()
    for label in np.flatnonzero(rows < rows.max() / 2).tolist():
        often_missed = missed[label] >= 3 and missed[label] > min(0.5, 3 * limit) * rows[label]
        if often_missed and label not in protected:
            warn(
                f"this promise hides the rare class {outcomes.prices.classes[label]!r}: "
                f"{missed[label]:,.0f} of its {rows[label]:,.0f} samples get a wrong answer. To "
                "bound that, add --max_missed for it."
            )
