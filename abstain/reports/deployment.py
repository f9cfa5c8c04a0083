"""What `certify`, `test` and `update` have found, in words."""

import textwrap
from collections.abc import Sequence

from abstain.decisions.certificate import Certificate, describe_limits
from abstain.decisions.summary import subject_of
from abstain.deploy.assess import Assessment, PromiseCheck
from abstain.deploy.certify import Certified, NotCertified, Shortfall
from abstain.deploy.text_tables import format_share, segment_tables
from abstain.deploy.update.compare import UpdateComparison
from abstain.reports.review import Review, class_tables, describe_sampling
from abstain.reports.run import closing_table
from abstain.runtime.messages import pluralize, round_up
from abstain.runtime.text import text_table

_REPLACES_EARLIER = (
    "It replaces the run's earlier certificates, so --certified no longer keeps their promises. To "
    "keep several promises, give all their limits in one command."
)


def certification_text(certification: Certified | NotCertified) -> str:
    if isinstance(certification, NotCertified):
        return _wrapped(_why_not_certified(certification))
    certificate = certification.certificate
    closing = [certificate.assumption, "To apply it, add --certified to predict, test or export."]
    if certificate.number > 1:
        closing.append(_REPLACES_EARLIER)
    tables = class_tables(certification.outcomes)
    if certificate.by:
        prices = certification.outcomes.prices
        tables += segment_tables(certificate.by, certificate.evidence["segment_figures"], prices)
    texts = [table.text() for table in tables]
    return "\n\n".join([_wrapped(_certified(certification)), *texts, _wrapped(closing)])


def assessment_text(assessment: Assessment) -> str:
    parts = [closing_table(assessment.result)]
    review = review_of_assessment(assessment)
    if review:
        parts += [table.text() for table in (review.summary(), *class_tables(review.outcomes))]
    if review and assessment.by:
        tables = segment_tables(assessment.by, assessment.segments, review.outcomes.prices)
        parts += [table.text() for table in tables]
    if assessment.certificate and assessment.promises:
        lines = [_verdict(assessment.certificate, check) for check in assessment.promises]
        parts.append("\n".join(lines))
    return "\n\n".join(parts)


def review_of_assessment(assessment: Assessment) -> Review | None:
    if assessment.outcomes is None or assessment.val is None:
        return None
    return Review(assessment.outcomes, assessment.val, "samples", subject_of(assessment.result))


def update_text(comparison: UpdateComparison) -> str:
    costs = comparison.costs
    rows = []
    old_name = f"old, certificate {comparison.certificate}" if comparison.certificate else "old"
    for name, metrics in ((old_name, comparison.old), ("new", comparison.new)):
        loss, *shares = metrics.values()
        cells = ["-" if value is None else f"{value:.2%}" for value in shares]
        rows.append([name, costs.with_unit(loss or 0), *cells])
    table = text_table(["", "cost per case", "error among the answers", "sent to review"], rows)
    title = f"On {comparison.rows:,} labelled rows that neither run has learnt from:"
    closing = _wrapped([*_update_verdict(comparison), comparison.note])
    return "\n\n".join([title, table, closing])


def _update_verdict(comparison: UpdateComparison) -> list[str]:
    number = comparison.costs.number
    change = comparison.costs.with_unit(comparison.difference)
    difference = f"The new run changes the cost per case by {change}"
    low = comparison.low
    high = comparison.high
    if low is None or high is None:
        return [f"{difference}.", "These labels cannot say which run is cheaper on all rows."]
    verdict = "Chance may explain that difference."
    if high < 0:
        verdict = "The new run is cheaper."
    elif low > 0:
        verdict = "The old run is cheaper, so keep it."
    return [f"{difference}, with 95% confidence from {number(low)} to {number(high)}.", verdict]


def _certified(certified: Certified) -> list[str]:
    certificate = certified.certificate
    evidence = certificate.evidence
    outcomes = certified.outcomes
    sample = outcomes.sample
    reviewed = outcomes.decisions.abstain
    keeps_own_rule = certificate.thresholds(outcomes.prices.classes).are_the_models_own
    rule = f"Answer where the score is above {certificate.describe_thresholds()}."
    if certificate.always_answers:
        rule = (
            "Answer always, unless the row is unfamiliar." if reviewed.any() else "Answer always."
        )
    elif keeps_own_rule:
        rule = "The run's own rule keeps this promise, so that rule stays."
    if certificate.uncalibrated:
        rule += " The answers and scores are the model's own, without calibration."
    lines = [
        f"Certificate {certificate.number}: {certificate.promise}.",
        "",
        f"{rule} On the {len(sample):,} samples of {evidence['data']}{describe_sampling(sample)}:",
        f"  sent to review            {format_share(sample.share(reviewed))}",
        f"  error among the answers   {format_share(sample.share(outcomes.mistakes, ~reviewed))}",
    ]
    if certified.unlabelled:
        lines.append(
            f"The promise holds whatever the classes of the {certified.unlabelled:,} further rows "
            f"that have no label. With those, {evidence['rejection_ratio']:.1%} go to review."
        )
    if certified.blanks:
        lines.append(
            f"The promise also allows for {pluralize(certified.blanks, 'row')} without a label, "
            "which counted as the worst case."
        )
    costs = outcomes.prices.costs
    if not costs.is_plain:
        with_certificate = costs.with_unit(outcomes.mean_cost())
        without = costs.number(certified.uncertified.mean_cost())
        lines.append(
            f"A case costs {with_certificate} with this certificate, and {without} without it."
        )
    elif "implied_cost" in evidence and not (certificate.always_answers or keeps_own_rule):
        cost = evidence["implied_cost"]
        lines.append(
            f"This threshold would be the cheapest one if a review cost about c = {cost:.2f}."
        )
    return lines


def _why_not_certified(failure: NotCertified) -> list[str]:
    promise = describe_limits(failure.limits, failure.confidence, failure.by)
    lines = [
        f"Certificate: none. The {failure.samples:,} samples of {failure.data} do not show that "
        f"{promise}.",
        _advice(failure),
    ]
    lines += [_shortfall(shortfall) for shortfall in failure.shortfalls]
    if failure.blanks:
        lines.append(
            f"{pluralize(failure.blanks, 'further row')} without a label counted as the worst "
            "case, since people may skip the cases that are answered wrongly. Fill those in. If "
            "chance alone decided which are blank, say so with --labels random."
        )
    if failure.unsupported:
        subjects = ", or on how often ".join(limit.subject() for limit in failure.unsupported)
        lines.append(
            "If some outcomes are never seen, such as those of refused cases, no number of such "
            f"labels can support a limit on how often {subjects}. They can support "
            "--max_error CLASS=SHARE for an answer whose outcome is always seen."
        )
    if failure.earlier:
        lines.append(
            f"Nothing is stored, so --certified still applies certificate {failure.earlier}."
        )
    return lines


def _advice(failure: NotCertified) -> str:
    if failure.doubt:
        return str(failure.doubt)
    review_limits = [limit.limit for limit in failure.limits if limit.kind == "max_rejection"]
    if failure.unfamiliar > min(review_limits, default=1):
        return f"The guard alone sends {failure.unfamiliar:.1%} of them to review, as unfamiliar."
    if failure.shortfalls:
        return (
            "The promise cannot be shown in the segments below. Give more labels as INPUT, or give "
            "--by a column in which small segments are merged."
        )
    needed = failure.labels_needed
    if needed is None and failure.by:
        return "No one threshold seems to keep the limits in all segments together. Loosen them."
    if needed is None and len(failure.limits) > 1:
        return "No threshold seems to keep all these limits together. Loosen one."
    if needed is None:
        return (
            "More labels are unlikely to help, as nothing shows that even the surest answers are "
            "right often enough. Allow more error, or use a better model."
        )
    labels = pluralize(round_up(needed.labels), "new label")
    if needed.enough:
        return f"It would take about {labels}, collected in the same way and given as INPUT."
    return (
        f"It would take at least {labels}, given as INPUT. These samples are too few to say "
        "whether any number would do."
    )


def _shortfall(shortfall: Shortfall) -> str:
    opening = f"- {shortfall.segment[:60]!r} has {pluralize(shortfall.labels, 'label')}"
    needed = shortfall.needed
    if needed is None:
        return f"{opening}. More are unlikely to help, as no threshold seems to keep the limits."
    labels = round_up(needed.labels)
    if labels <= shortfall.labels:
        return f"{opening}, which are too few. It is unclear how many more it needs."
    return f"{opening}, and needs {'about' if needed.enough else 'at least'} {labels:,}."


def _verdict(certificate: Certificate, check: PromiseCheck) -> str:
    name = f"the promise of certificate {certificate.number}"
    if check.segment is not None:
        name += f" in {check.segment!r}"
    opening = {
        "kept": f"These samples keep {name}",
        "over": f"These samples exceed {name}, though chance may explain that",
        "broken": f"These samples have broken {name}",
        "unknown": f"These samples cannot show whether {name} holds",
    }[check.verdict]
    if check.share is None:
        return f"{opening}."
    found = f"{format_share(check.share)} of {check.limit.subject()}"
    return f"{opening}: {found}, against a limit of {100 * check.limit.limit:g}%."


def _wrapped(lines: Sequence[str]) -> str:
    return "\n".join(textwrap.fill(line, 100, break_long_words=False) for line in lines)
