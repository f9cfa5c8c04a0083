"""Certifying a run on held-out rows, and checking a certificate on later ones."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, Literal

import numpy as np

from abstain.decisions import guarantees
from abstain.decisions.certificate import Certificate, Limit
from abstain.decisions.costs import LOSS
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.promises import ClassSamples, Promise, find_thresholds
from abstain.decisions.thresholds import Thresholds
from abstain.deploy.held_out import HeldOutRows
from abstain.runs.run import Run
from abstain.runtime.errors import InputError, require, warn
from abstain.tables.prices import find_class

Limits = float | Mapping[Any, float] | None  # one for all classes, or by class, where None is all
_BROKEN_LEVEL = 0.05


@dataclass(frozen=True)
class Certified:
    """A certificate that has been stored, with the outcomes of its rule and of the run's own."""

    certificate: Certificate
    outcomes: Outcomes
    uncertified: Outcomes


@dataclass(frozen=True)
class NotCertified:
    """Why the samples have not shown the promises.

    Args:
        data: what the samples are called.
        unfamiliar: the share of them that the guard sends to review.
        labels_needed: an estimate of how many would do in all, or None if no number would.
        earlier: the number of the certificate that still applies, if there is one.
    """

    limits: Sequence[Limit]
    confidence: float
    data: str
    samples: int
    unfamiliar: float
    labels_needed: int | None
    earlier: int | None


@dataclass(frozen=True)
class PromiseCheck:
    """How one promise fares on a sample. "over" means beyond its limit, but perhaps by chance."""

    limit: Limit
    events: int
    trials: int
    verdict: Literal["kept", "over", "broken"]


def parse_limits(max_error: Limits, max_missed: Limits, max_rejection: float | None) -> list[Limit]:
    """Return the promises that a caller asks for."""
    asked = {"max_error": max_error, "max_missed": max_missed, "max_rejection": max_rejection}
    limits = []
    for kind, given in asked.items():
        by_class = given if isinstance(given, Mapping) else {None: given}
        for name, limit in by_class.items():
            if limit is None:
                continue
            require(0 < limit < 1, f"--{kind}", "above 0 and below 1, as 0.02 is", limit)
            if kind == "max_missed" and name is None:
                raise InputError("--max_missed needs a class, as in fraud=0.25.")
            limits.append(Limit(kind, limit, None if name is None else str(name)))
    if not limits:
        raise InputError("give at least one of --max_error, --max_missed and --max_rejection.")
    return limits


def certify(
    run: Run, data: HeldOutRows, limits: Sequence[Limit], confidence: float
) -> Certified | NotCertified:
    """Look for thresholds that are shown to keep all limits, and store them as a certificate."""
    limits = _with_class_spelling(limits, data.classes[: data.prices.answers])
    data = _as_evidence(data)
    run.checksum()  # to report damaged weights, whether or not anything is stored
    promises = [Promise.of(limit, data.classes) for limit in limits]
    _warn_if_trivial(data, promises)
    test = ClassSamples.of(data.sample)
    thresholds = find_thresholds(promises, test, ClassSamples.of(data.val), 1 - confidence)
    if thresholds is None:
        needs = [_labels_needed(promise, data, 1 - confidence) for promise in promises]
        return NotCertified(
            limits,
            confidence,
            data.name,
            samples=len(data.sample),
            unfamiliar=float(data.sample.predictions.unfamiliar.mean()),
            labels_needed=None if None in needs else max(filter(None, needs)),
            earlier=max(run.certificate_numbers(), default=None),
        )

    if run.config()["data"]["init_args"].get("group_column"):
        warn("rows of one group are seldom independent, so the confidence is overstated.")
    outcomes = Outcomes.of(data.sample, data.prices, thresholds)
    by_class = {data.classes[label]: value for label, value in thresholds.by_class.items()}
    evidence = _evidence(data, outcomes, thresholds)
    unnumbered = Certificate(0, limits, confidence, thresholds.shared, by_class, evidence)
    uncertified = Outcomes.of(data.sample, data.prices)
    certified = Certified(run.add_certificate(unnumbered), outcomes, uncertified)
    _warn_if_looser(certified)
    _warn_of_rare_classes(promises, outcomes)
    return certified


def check_promises(certificate: Certificate, outcomes: Outcomes) -> list[PromiseCheck]:
    """Check each of a certificate's promises on these outcomes, and warn if one is broken."""
    repeat = outcomes.sample.repeat
    originals = True if repeat is None else ~repeat
    checks = []
    for limit in certificate.limits:
        events, trials = Promise.of(limit, outcomes.prices.classes).count_in(outcomes, originals)
        chance_of_fewer = guarantees.binomial_cdf(
            np.array(events - 1), np.array(trials), limit.limit
        )
        if events <= limit.limit * trials:
            checks.append(PromiseCheck(limit, events, trials, "kept"))
        elif chance_of_fewer < 1 - _BROKEN_LEVEL:
            checks.append(PromiseCheck(limit, events, trials, "over"))
        else:
            checks.append(PromiseCheck(limit, events, trials, "broken"))
            warn(
                f"the promise of certificate {certificate.number} is broken. The data has probably "
                "drifted: certify on new labels, or train again."
            )
    return checks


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


def _as_evidence(data: HeldOutRows) -> HeldOutRows:
    """Return the data without copies, or say why it can prove nothing."""
    if not data.sample.has_true_labels:
        raise InputError(
            "a certificate counts errors, and this run's test split has no negative labels to "
            f"count them by. Have a random sample labelled {data.classes[1]!r} or "
            f"{data.classes[0]!r}, and give it as INPUT."
        )
    if data.trained_on:
        raise InputError(
            f"the model has seen {data.trained_on:,} of the samples of {data.name} in training, so "
            "they prove nothing. Give new labelled data, or no INPUT for the test split."
        )
    originals = data.sample.without_copies()
    if not len(originals):
        raise InputError(
            f"all samples of {data.name} are copies of training rows, so they prove nothing. "
            "Give new labelled data as INPUT."
        )
    copies = len(data.sample) - len(originals)
    if copies:
        warn(f"copies of other samples prove nothing more, and are left out: {copies:,}.")
    return replace(data, sample=originals)


def _evidence(data: HeldOutRows, outcomes: Outcomes, thresholds: Thresholds) -> dict[str, Any]:
    """Return what a certificate records of the samples that have shown it."""
    evidence = {
        "data": data.name,
        "samples": len(data.sample),
        "made_at": datetime.now(UTC).isoformat(timespec="seconds"),
        **outcomes.metrics(),
        "class_counts": outcomes.class_counts(),
    }
    if data.prices.costs.is_plain and not thresholds.by_class and data.val.expert is None:
        scored = ClassSamples.of(data.sample).scored()
        evidence["implied_cost"] = guarantees.implied_cost(scored, thresholds.shared)
    return evidence


def _labels_needed(promise: Promise, data: HeldOutRows, delta: float) -> int | None:
    """Estimate how many labels in all would show this promise by itself."""
    test = ClassSamples.of(data.sample)
    fewest = guarantees.labels_for_rejection(promise.limit, delta)
    if promise.kind == "max_rejection":
        return fewest
    if promise.kind == "max_missed":
        rows_of_class = max(1, (test.target == promise.label).sum())
        return math.ceil(1.5 * fewest * len(test.score) / rows_of_class)

    def answers_concerned(samples: ClassSamples) -> guarantees.ScoredSamples:
        return samples.scored(
            slice(None) if promise.label is None else samples.answer == promise.label
        )

    concerned = answers_concerned(test)
    if not len(concerned.score):
        return None
    validation = None
    if data.val.has_true_labels:
        validation = answers_concerned(ClassSamples.of(data.val.without_copies()))
    needed = guarantees.labels_for_error(concerned, promise.limit, delta, validation)
    return needed and math.ceil(needed * len(test.score) / len(concerned.score))


def _overall_error_limit(promises: Sequence[Promise]) -> float | None:
    overall = (x.limit for x in promises if x.kind == "max_error" and x.label is None)
    return next(overall, None)


def _warn_if_trivial(data: HeldOutRows, promises: Sequence[Promise]) -> None:
    """Warn if always naming the commonest class would keep the limit on the error."""
    limit = _overall_error_limit(promises)
    counts = np.bincount(data.sample.target)
    error = 1 - counts.max() / counts.sum()
    if limit is not None and error <= limit:
        warn(
            f"always naming {data.classes[counts.argmax()]!r} errs on only {error:.2%}, which "
            "would pass already. So this limit says nothing about the rarer classes."
        )


def _warn_if_looser(certified: Certified) -> None:
    before = certified.uncertified
    after = certified.outcomes
    more_answers = int(before.tally.abstentions - after.tally.abstentions)
    if more_answers <= 0:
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
    protected = {promise.label for promise in promises if promise.kind == "max_missed"}
    limit = _overall_error_limit(promises) or 0.1
    missed, _, rows = outcomes.by_class()
    for label in np.flatnonzero(rows < rows.max() / 2).tolist():
        often_missed = missed[label] >= 3 and missed[label] > min(0.5, 3 * limit) * rows[label]
        if often_missed and label not in protected:
            warn(
                f"this promise hides the rare class {outcomes.prices.classes[label]!r}: "
                f"{missed[label]:,} of its {rows[label]:,} samples get a wrong answer. To bound "
                "that, add --max_missed for it."
            )
