"""Making a certificate, and saying what it promises."""

import math
import textwrap
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import numpy as np

from abstain.decisions import guarantees
from abstain.decisions.costs import LOSS
from abstain.decisions.promises import ClassSamples, Promise, find_thresholds
from abstain.deploy.certificates import promises_of
from abstain.deploy.guarantee import Guarantee, limited, numbered
from abstain.deploy.labelled import LabelledOutputs
from abstain.deploy.rules import rule_of, spelt_thresholds
from abstain.losses.rule import is_guarded
from abstain.metrics.summary import Outputs, rule_metrics
from abstain.reports.review import class_table, share
from abstain.runs.run import Run
from abstain.runs.writer import add_certificate
from abstain.runtime.errors import InputError, warn
from abstain.runtime.messages import pluralize

ASSUMPTION = (
    "It assumes no drift: later data must come from the same distribution as these samples, and "
    "the samples must be independent."
)
_OVERALL = " It holds over all classes together, not for each."


def certify(run: Run, data: LabelledOutputs, guarantee: Guarantee) -> str:
    """Store a certificate if the data supports one, and return the text for the user."""
    guarantee, data = guarantee.spelt_as(data.classes[: data.prices.answers]), _usable(data)
    run.weights_checksum()  # to name damaged weights, whether or not anything is stored
    promises = [numbered(each, data.classes) for each in guarantee.promises]
    overall = {str(each.kind): each.limit for each in promises if each.label is None}
    if "max_error" in overall:
        _warn_if_trivial(data, overall["max_error"])
    fresh, delta = _samples(data.outputs), 1 - guarantee.confidence
    if (found := find_thresholds(promises, fresh, _samples(data.val), delta)) is None:
        return _wrapped(_describe_failure(run, data, guarantee))

    if run.config()["data"]["init_args"].get("group_column"):
        warn("rows of one group are seldom independent, so the confidence is overstated.")
    certificate: dict[str, Any] = {
        **overall,
        "promises": guarantee.promises,
        "confidence": guarantee.confidence,
        "promise": str(guarantee),
        "assumption": ASSUMPTION + _OVERALL * (len(overall) == len(promises)),
        "threshold": found.shared if math.isfinite(found.shared) else None,
        "thresholds": {data.classes[label]: each for label, each in found.own.items()},
        "data": data.name,
        "samples": len(fresh.score),
        "made_at": datetime.now(UTC).isoformat(timespec="seconds"),
    }
    rule = rule_of(data.prices.costs, {"number": 0, **certificate}, data.classes)
    decided = data.outputs.shifted(rule.by_class)
    certificate |= rule_metrics(decided, data.prices)
    if data.prices.costs.is_plain and not found.own and data.val.expert is None:
        certificate["implied_cost"] = guarantees.implied_cost(fresh.scored(), found.shared)
    certificate["classes"] = class_table(decided, data.classes).as_records()
    number = add_certificate(run, certificate)
    _warn_if_laxer(data, decided)
    _warn_of_hidden(promises, _samples(decided), data.classes)
    return _describe(number, certificate, decided, data)


def check_promise(certificate: dict[str, Any], decided: Outputs, classes: list[str]) -> str:
    """Say whether these decisions keep each of a certificate's promises, and warn if not."""
    samples, name = (
        _samples(decided.without_copies()),
        f"the promise of certificate {certificate['number']}",
    )

    def verdict(promise: dict[str, Any]) -> str:
        (events, trials), limit = _counts(numbered(promise, classes), samples), promise["limit"]
        found = (
            f"{share(events, trials)} of {limited(promise)}, against a limit of {100 * limit:g}%"
        )
        if events <= limit * trials:
            return f"These samples keep {name}" + (f": {found}." if trials else ".")
        if guarantees.binomial_cdf(np.array(events - 1), np.array(trials), limit) < 0.95:
            return f"These samples are over {name}, though chance may explain that: {found}."
        warn(
            f"{name} is broken. The data has probably drifted: certify on new labels, or "
            "train again."
        )
        return f"These samples have broken {name}: {found}."

    return "\n".join(map(verdict, promises_of(certificate)))


def _usable(data: LabelledOutputs) -> LabelledOutputs:
    """Return the data without copies, or say why it can prove nothing."""
    if not data.outputs.labels.exact:
        raise InputError(
            "a certificate counts errors, and this run's test split has no negative labels to "
            f"count them by. Have a random sample labelled {data.classes[1]!r} or "
            f"{data.classes[0]!r}, and give it as INPUT."
        )
    if data.familiar:
        raise InputError(
            f"the model has seen {data.familiar:,} of the samples of {data.name} in training, so "
            "they prove nothing. Give new labelled data, or no INPUT for the test split."
        )
    if data.outputs.repeat is not None and (copies := int(data.outputs.repeat.sum())):
        if copies == len(data.outputs.repeat):
            raise InputError(
                f"all samples of {data.name} are copies of training rows, so they prove nothing. "
                "Give new labelled data as INPUT."
            )
        warn(f"copies of other samples prove nothing more, and are left out: {copies:,}.")
    return replace(data, outputs=data.outputs.without_copies())


def _describe(
    number: int, certificate: dict[str, Any], decided: Outputs, data: LabelledOutputs
) -> str:
    (errors, abstentions, samples), shared = map(int, decided.counts()), certificate["threshold"]
    above = spelt_thresholds(-math.inf if shared is None else shared, certificate["thresholds"])
    always = shared is None and not certificate["thresholds"]
    unless = ", unless the row is unfamiliar" * bool(always and abstentions)
    lines = [
        f"Certificate {number}: {certificate['promise']}.",
        "",
        f"Answer {'always' if always else f'where the score is above {above}'}{unless}. "
        f"On the {samples:,} samples of {certificate['data']}, with 95% intervals:",
        f"  sent to review            {share(abstentions, samples)}",
        f"  error among the answers   {share(errors, samples - abstentions)}",
    ]
    if not (costs := data.prices.costs).is_plain:
        own, certified = (
            rule_metrics(x, data.prices)["abstention_loss"] for x in (data.outputs, decided)
        )
        lines.append(
            f"A case costs {costs.with_unit(certified)}; uncertified, {costs.number(own)}."
        )
    elif "implied_cost" in certificate and not always:
        cost = certificate["implied_cost"]
        lines.append(f"This threshold is the cheapest if a review costs about c = {cost:.2f}.")
    closing = [
        certificate["assumption"],
        "To apply it, add --certified to predict, test or export.",
    ]
    return "\n\n".join(
        [_wrapped(lines), class_table(decided, data.classes).text(), _wrapped(closing)]
    )


def _describe_failure(run: Run, data: LabelledOutputs, guarantee: Guarantee) -> list[str]:
    have, delta = len(data.outputs.target), 1 - guarantee.confidence
    lines = [
        f"Certificate: none. The {have:,} samples of {data.name} do not show that {guarantee}."
    ]
    needs = [
        _labels_needed(numbered(each, data.classes), data, delta) for each in guarantee.promises
    ]
    limits = [each["limit"] for each in guarantee.promises if each["kind"] == "max_rejection"]
    if (guarded := float(is_guarded(data.outputs.acceptance).double().mean())) > min([1, *limits]):
        lines.append(f"The guard alone sends {guarded:.1%} of them to review, as unfamiliar.")
    elif None in needs:
        lines.append(
            "More labels are unlikely to help, as nothing shows that even the model's surest "
            "answers are right often enough. Allow more error, or train a better model."
        )
    elif (more := max(filter(None, needs)) - have) > 0:
        more = round(float(f"{more:.2g}"))
        lines.append(f"It would take about {pluralize(more, 'more label')}, given as INPUT.")
    else:
        lines.append(
            "No threshold was shown to keep all its limits. Loosen one, or bring more labels."
        )
    if earlier := run.certificate_numbers():
        lines.append(f"Nothing is stored, so --certified still applies certificate {earlier[-1]}.")
    return lines


def _labels_needed(promise: Promise, data: LabelledOutputs, delta: float) -> int | None:
    """Estimate how many labels in all would show this promise by itself."""
    fresh, fewest = _samples(data.outputs), guarantees.labels_for_rejection(promise.limit, delta)
    if promise.kind == "max_rejection":
        return fewest
    if promise.kind == "max_missed":
        return math.ceil(
            1.5 * fewest * len(fresh.score) / max(1, (fresh.target == promise.label).sum())
        )
    guide = _samples(data.val.without_copies()) if data.val.labels.exact else None
    ours, theirs = (
        each and each.scored(slice(None) if promise.label is None else each.answer == promise.label)
        for each in (fresh, guide)
    )
    if not (ours and len(ours.score)):
        return None
    needed = guarantees.labels_for_error(ours, promise.limit, delta, theirs)
    return needed and math.ceil(needed * len(fresh.score) / len(ours.score))


def _warn_if_laxer(data: LabelledOutputs, certified: Outputs) -> None:
    before, after, costs = data.outputs.counts(), certified.counts(), data.prices.costs
    if more := int((before.abstentions - after.abstentions).clamp(min=0)):
        losses = (
            rule_metrics(each, data.prices)["abstention_loss"] for each in (data.outputs, certified)
        )
        own, laxer = map(costs.with_unit, losses)
        what = LOSS if costs.is_plain else "the cost of a case"
        warn(
            f"this certificate is looser than the run's own rule: it answers {more:,} more of "
            f"these samples, which takes {what} from {own} to {laxer}. "
            "A lower limit on the error, or a higher one on reviews, makes it stricter."
        )


def _warn_of_hidden(promises: list[Promise], decided: ClassSamples, classes: list[str]) -> None:
    """Warn of each rare class that has no promise, and fares far worse than the whole does."""
    sizes, protected = (
        np.bincount(decided.target),
        {p.label for p in promises if p.kind == "max_missed"},
    )
    limit = next((p.limit for p in promises if p.kind == "max_error" and p.label is None), 0.1)
    for label in [k for k in np.flatnonzero(sizes < sizes.max() / 2) if k not in protected]:
        missed, rows = _counts(Promise("max_missed", limit, int(label)), decided)
        if missed >= 3 and missed > min(0.5, 3 * limit) * rows:
            warn(
                f"this promise hides the rare class {classes[label]!r}: {missed:,} of its {rows:,} "
                f"samples get a wrong answer. To bound that, add --max_missed for it."
            )


def _warn_if_trivial(data: LabelledOutputs, limit: float) -> None:
    counts = np.bincount(data.outputs.target.numpy())
    if (error := 1 - counts.max() / counts.sum()) <= limit:
        warn(
            f"always naming {data.classes[counts.argmax()]!r} errs on only {error:.2%}, which "
            "would pass already. So this limit says nothing about the rarer classes."
        )


def count_events(promise: Promise, decided: Outputs) -> tuple[int, int]:
    """Return how often these decisions do what the promise limits, and how often they could."""
    return _counts(promise, _samples(decided))


def _counts(promise: Promise, decided: ClassSamples) -> tuple[int, int]:
    (events,), (trials,) = promise.counts(decided, np.zeros(1))
    return int(events), int(trials)


def _samples(outputs: Outputs) -> ClassSamples:
    score = outputs.acceptance.double().clamp(-1e300, 1e300)
    score = score.masked_fill(is_guarded(score), -math.inf)
    return ClassSamples(score.numpy(), outputs.guess.numpy(), outputs.target.numpy())


def _wrapped(lines: list[str]) -> str:
    return "\n".join(textwrap.fill(line, 100, break_long_words=False) for line in lines)
