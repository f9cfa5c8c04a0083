"""What is shown of a single run: its closing table, and the details on its report's page."""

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
from abstain.reports.review import ESTIMATES, Review, TextTable, class_table
from abstain.reports.signoff import SignOff
from abstain.runs.run import Run
from abstain.runtime.errors import InputError
from abstain.runtime.messages import printable
from abstain.runtime.text import text_table

_ON_DEFERRAL = "A deferred row costs the fee and any mistake. The expert's error is on those rows."


@dataclass(frozen=True)
class RunDetails:
    """A lone run's part of the page. A gallery has thumbnails, each with a `caption`."""

    signoff: SignOff
    notes: list[str]
    galleries: dict[str, list[dict[str, Any]]]

    def tables(self) -> dict[str, list[TextTable]]:
        """Return the tables under their headings, in the order of the page."""
        signoff, review = self.signoff, self.signoff.review
        found: dict[str, list[TextTable | None]] = {
            "What it costs": [signoff.comparison()],
            "The workload": [review.summary()],
            "Each class": [class_table(review.outcomes.class_counts())],
            "The certificate": [signoff.certified_classes()],
            "The review budget": [signoff.budgets(), review.other_costs()],
        }
        return {heading: list(filter(None, tables)) for heading, tables in found.items()}


def describe_samples(result: dict[str, Any]) -> str:
    if result["test"]:
        return "test samples"
    if not result["epochs"]:
        return "calibration samples"
    return "out-of-fold samples" if result.get("folds") else "validation samples"


def review_of(run: Run) -> Review:
    result = run.result()
    outcomes = Outcomes.of(run.outputs(reported_split(result)), run.prices())
    return Review(outcomes, run.outputs("val"), describe_samples(result))


def run_details(run: Run) -> RunDetails:
    review = review_of(run)
    result = run.result()
    certificate = None
    with suppress(InputError):  # a report needs no model, without which no certificate is valid
        certificate = run.latest_certificate()
    notes = [*result["notes"], *result["choices"]]
    return RunDetails(SignOff(review, certificate), notes, _galleries(run, review.outcomes))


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
    costs, test = Costs.of(result), result[reported_split(result)]
    number = costs.with_unit if costs.is_plain else costs.number
    shares = {
        "misclassification_error": "error when answering",
        "rejection_ratio": "rejection ratio",
    }
    shares = DEFERRAL_METRICS if "system_error" in test else shares
    rows = [
        [
            rule,
            number(each["abstention_loss"]),
            *(_percent(each[key]) for key in shares),
        ]
        for rule, each in compared_rules(result).items()
    ]
    priced = f"cost {costs.review}" if costs.is_plain else printable(str(costs))
    kept = (
        result["epochs"] and f", after epoch {result['selected_epochs'][-1]} of {result['epochs']}"
    )
    lines = [
        f"{printable(result['data'])}, {priced}, seed {result['seed']}: "
        f"{test['samples']:,} {describe_samples(result)}{kept or ''}",
        "",
        text_table(["", printable(costs.heading), *shares.values()], rows),
        "",
        *[_ON_DEFERRAL] * ("system_error" in test),
        "The best threshold is on this model's softmax confidence, chosen on validation data.",
        *(line for each in result["choices"] for line in textwrap.wrap(each, 100)),
        *([f"With no negative labels, all figures are {ESTIMATES}."] * test["estimated"]),
    ]
    if "bayes_risk" in test:
        lines.append(
            f"By the true posterior, the Bayes risk is {number(test['bayes_risk'])}, and this "
            f"model's excess over it {number(test['excess_risk'])}."
        )
    if result["departures"]:
        lines.append("Departures from the paper:")
        for departure in result["departures"]:
            lines += textwrap.wrap(departure, 88, initial_indent="- ", subsequent_indent="  ")
    return "\n".join(lines)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"
