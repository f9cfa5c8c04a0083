"""The summary of a single run: the table printed when it ends, and the details in its report."""

import textwrap
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from abstain.decisions.costs import Costs
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.summary import (
    DEFERRAL_METRICS,
    compared_rules,
    notable_samples,
    reported_split,
)
from abstain.reports.published import without_comparison
from abstain.reports.review import ESTIMATES, Review, TextTable, class_table
from abstain.reports.signoff import SignOff
from abstain.runs.run import Run
from abstain.runtime.errors import InputError
from abstain.runtime.messages import printable
from abstain.runtime.text import text_table

_ON_DEFERRAL = "A deferred row costs the fee and any mistake. The expert's error is on those rows."


@dataclass(frozen=True)
class RunDetails:
    """The part of a report's page that is shown only for a single run.

    `galleries` maps each heading to a list of thumbnails, each with a `caption`.
    """

    signoff: SignOff
    notes: list[str]
    galleries: dict[str, list[dict[str, Any]]]

    def tables(self) -> dict[str, list[TextTable]]:
        """Return the tables under their headings, in the order of the page."""
        signoff = self.signoff
        review = signoff.review
        sections: dict[str, list[TextTable | None]] = {
            "What it costs": [signoff.comparison()],
            "The workload": [review.summary()],
            "Each class": [class_table(review.outcomes.class_shares())],
            "The certificate": [signoff.certified_classes()],
            "The review budget": [signoff.budgets(), review.other_costs()],
        }
        return {heading: list(filter(None, tables)) for heading, tables in sections.items()}


def describe_samples(result: dict[str, Any]) -> str:
    """Name the samples on which a run's reported metrics were measured."""
    if result["test"]:
        return "test samples"
    if result.get("folds"):
        return "out-of-fold samples"
    return "validation samples" if result["epochs"] else "calibration samples"


def review_of(run: Run) -> Review:
    result = run.result()
    outcomes = Outcomes.of(run.outputs(reported_split(result)), run.prices())
    return Review(outcomes, run.outputs("val"), describe_samples(result))


def run_details(run: Run, with_samples: bool) -> RunDetails:
    review = review_of(run)
    result = run.result()
    certificate = None
    # A report must work without the model file, but no certificate is valid without it.
    with suppress(InputError):
        certificate = run.latest_certificate()
    notes = [*result["notes"], *result["choices"]]
    galleries = _galleries(run, review.outcomes) if with_samples else {}
    return RunDetails(SignOff(review, certificate), notes, galleries)


def _galleries(run: Run, outcomes: Outcomes) -> dict[str, list[dict[str, Any]]]:
    thumbnails = run.thumbnails()
    if not thumbnails:
        return {}
    sample = outcomes.sample
    classes = outcomes.prices.classes

    def captioned(row: int) -> dict[str, str]:
        verb = "refused, guessing" if outcomes.decisions.abstain[row] else "answered"
        caption = f"{classes[sample.target[row]]}: {verb} {classes[outcomes.decisions.answer[row]]}"
        return thumbnails[int(sample.index[row])] | {"caption": caption}

    kind = "texts" if "text" in next(iter(thumbnails.values())) else "images"
    doubtful, mistaken = notable_samples(sample)
    return {
        f"The most doubtful {kind}": list(map(captioned, doubtful)),
        "The most confident mistakes": list(map(captioned, mistaken)),
    }


def closing_table(result: dict[str, Any]) -> str:
    """Return the text printed at the end of a run, which compares its rule with the baselines."""
    costs = Costs.of(result)
    test = result[reported_split(result)]
    format_cost = costs.with_unit if costs.is_plain else costs.number
    rate_headings = {
        "misclassification_error": "error when answering",
        "rejection_ratio": "rejection ratio",
    }
    rate_headings = DEFERRAL_METRICS if "system_error" in test else rate_headings
    rows = [
        [
            rule,
            format_cost(metrics["abstention_loss"]),
            *(_percent(metrics[key]) for key in rate_headings),
        ]
        for rule, metrics in compared_rules(result).items()
    ]
    cost_text = f"cost {costs.review}" if costs.is_plain else printable(str(costs))
    epoch_note = ""
    if result["epochs"]:
        epoch_note = f", after epoch {result['selected_epochs'][-1]} of {result['epochs']}"
    lines = [
        f"{printable(result['data'])}, {cost_text}, seed {result['seed']}: "
        f"{test['samples']:,} {describe_samples(result)}{epoch_note}",
        "",
        text_table(["", printable(costs.heading), *rate_headings.values()], rows),
        "",
    ]
    if "system_error" in test:
        lines.append(_ON_DEFERRAL)
    lines.append(
        "The best threshold is on this model's softmax confidence, chosen on validation data."
    )
    for choice in result["choices"]:
        lines += textwrap.wrap(choice, 100)
    if test["estimated"]:
        lines.append(f"With no negative labels, all figures are {ESTIMATES}.")
    if "bayes_risk" in test:
        lines.append(
            f"By the true posterior, the Bayes risk is {format_cost(test['bayes_risk'])}, and this "
            f"model's excess over it {format_cost(test['excess_risk'])}."
        )
    if result["departures"]:
        lines.append("Changes to the method or the protocol:")
        for departure in map(without_comparison, result["departures"]):
            lines += textwrap.wrap(departure, 88, initial_indent="- ", subsequent_indent="  ")
    return "\n".join(lines)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"
