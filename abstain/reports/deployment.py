"""What `certify`, `test` and `update` have found, in words."""

import textwrap
from collections.abc import Sequence

from abstain.decisions.certificate import Certificate, describe_limits
from abstain.deploy.assess import Assessment
from abstain.deploy.certify import Certified, NotCertified, PromiseCheck
from abstain.deploy.update.compare import UpdateComparison
from abstain.reports.review import Review, class_table, share
from abstain.reports.run import closing_table
from abstain.runtime.messages import pluralize
from abstain.runtime.text import text_table


def certification_text(certification: Certified | NotCertified) -> str:
    if isinstance(certification, NotCertified):
        return _wrapped(_why_not_certified(certification))
    certificate = certification.certificate
    closing = [certificate.assumption, "To apply it, add --certified to predict, test or export."]
    by_class = class_table(certification.outcomes.class_counts())
    return "\n\n".join([_wrapped(_certified(certification)), by_class.text(), _wrapped(closing)])


def assessment_text(assessment: Assessment) -> str:
    parts = [closing_table(assessment.result)]
    review = review_of_assessment(assessment)
    if review:
        parts += [review.summary().text(), class_table(review.outcomes.class_counts()).text()]
    if assessment.certificate and assessment.promises:
        lines = [_verdict(assessment.certificate, check) for check in assessment.promises]
        parts.append("\n".join(lines))
    return "\n\n".join(parts)


def review_of_assessment(assessment: Assessment) -> Review | None:
    if assessment.outcomes is None or assessment.val is None:
        return None
    return Review(assessment.outcomes, assessment.val, "samples")


def update_text(comparison: UpdateComparison) -> str:
    costs = comparison.costs
    rows = []
    for name, metrics in (("old", comparison.old), ("new", comparison.new)):
        loss, *shares = metrics.values()
        cells = ["-" if value is None else f"{value:.2%}" for value in shares]
        rows.append([name, costs.with_unit(loss or 0), *cells])
    table = text_table(["", costs.heading, "error when answering", "rejection ratio"], rows)
    verdict = "Chance may explain that."
    if abs(comparison.difference) > comparison.half_width:
        verdict = "The new run is cheaper." if comparison.difference < 0 else "Keep the old run."
    difference = f"{costs.number(comparison.difference)} ± {costs.number(comparison.half_width)}"
    title = f"On {comparison.rows:,} labelled rows that neither has seen:"
    closing = _wrapped([f"New less old: {difference}. {verdict}", comparison.note])
    return "\n\n".join([title, table, closing])


def _certified(certified: Certified) -> list[str]:
    certificate = certified.certificate
    evidence = certificate.evidence
    tally = certified.outcomes.tally
    when = f"where the score is above {certificate.describe_thresholds()}"
    if certificate.always_answers:
        when = "always, unless the row is unfamiliar" if tally.abstentions else "always"
    lines = [
        f"Certificate {certificate.number}: {certificate.promise}.",
        "",
        f"Answer {when}. On the {tally.samples:,} samples of {evidence['data']}, with 95% "
        "intervals:",
        f"  sent to review            {share(tally.abstentions, tally.samples)}",
        f"  error among the answers   {share(tally.errors, tally.answers)}",
    ]
    costs = certified.outcomes.prices.costs
    if not costs.is_plain:
        with_certificate = costs.with_unit(certified.outcomes.mean_cost())
        without = costs.number(certified.uncertified.mean_cost())
        lines.append(f"A case costs {with_certificate}; uncertified, {without}.")
    elif "implied_cost" in evidence and not certificate.always_answers:
        cost = evidence["implied_cost"]
        lines.append(f"This threshold is the cheapest if a review costs about c = {cost:.2f}.")
    return lines


def _why_not_certified(failure: NotCertified) -> list[str]:
    promise = describe_limits(failure.limits, failure.confidence)
    lines = [
        f"Certificate: none. The {failure.samples:,} samples of {failure.data} do not show that "
        f"{promise}."
    ]
    review_limits = [limit.limit for limit in failure.limits if limit.kind == "max_rejection"]
    if failure.unfamiliar > min(review_limits, default=1):
        lines.append(
            f"The guard alone sends {failure.unfamiliar:.1%} of them to review, as unfamiliar."
        )
    elif failure.labels_needed is None:
        lines.append(
            "More labels are unlikely to help, as nothing shows that even the model's surest "
            "answers are right often enough. Allow more error, or train a better model."
        )
    elif failure.labels_needed > failure.samples:
        more = round(float(f"{failure.labels_needed - failure.samples:.2g}"))
        lines.append(f"It would take about {pluralize(more, 'more label')}, given as INPUT.")
    else:
        lines.append(
            "No threshold was shown to keep all its limits. Loosen one, or bring more labels."
        )
    if failure.earlier:
        lines.append(
            f"Nothing is stored, so --certified still applies certificate {failure.earlier}."
        )
    return lines


def _verdict(certificate: Certificate, check: PromiseCheck) -> str:
    name = f"the promise of certificate {certificate.number}"
    if not check.trials:
        return f"These samples keep {name}."
    opening = {
        "kept": f"These samples keep {name}",
        "over": f"These samples are over {name}, though chance may explain that",
        "broken": f"These samples have broken {name}",
    }[check.verdict]
    found = f"{share(check.events, check.trials)} of {check.limit.subject()}"
    return f"{opening}: {found}, against a limit of {100 * check.limit.limit:g}%."


def _wrapped(lines: Sequence[str]) -> str:
    return "\n".join(textwrap.fill(line, 100, break_long_words=False) for line in lines)
