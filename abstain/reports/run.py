"""The summary of a single run: the table printed when it ends, and the details in its report."""

import textwrap
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from abstain.decisions.certificate import Certificate, describe_rule
from abstain.decisions.costs import Costs
from abstain.decisions.outcomes import Outcomes
from abstain.decisions.summary import (
    DEFERRAL_METRICS,
    compared_rules,
    notable_samples,
    reported_split,
    subject_of,
)
from abstain.deploy.text_tables import TextTable
from abstain.reports.answers import answer_tables
from abstain.reports.published import without_comparison
from abstain.reports.review import ESTIMATES, Review, class_tables
from abstain.reports.scorecard import scorecard_tables
from abstain.reports.segments import SegmentFindings, segment_findings
from abstain.reports.signoff import SignOff
from abstain.runs.run import Run
from abstain.runtime.errors import InputError
from abstain.runtime.messages import printable
from abstain.runtime.text import text_table

_INPUTS_SHOWN = 10
_ON_DEFERRAL = (
    "A deferred row costs the expert's fee, plus the price of a mistake if the expert is wrong.\n"
    "The expert's error is measured on the deferred rows."
)


@dataclass(frozen=True)
class RunDetails:
    """The part of a report's page that is shown only for a single run.

    Args:
        galleries: for each heading a list of thumbnails, each with a `caption`.
        importance: the inputs that matter most, each with its share of all inputs' influence.
        origin: what identifies the run, its data and the runs that it came from, by name.
        scorecard: the tables of a scorecard's coefficients.
        answers: the tables of a run from answers, under their headings.
    """

    signoff: SignOff
    notes: list[str]
    galleries: dict[str, list[dict[str, Any]]]
    segments: SegmentFindings
    importance: dict[str, float]
    origin: dict[str, str]
    scorecard: list[TextTable]
    answers: dict[str, list[TextTable]]

    def tables(self) -> dict[str, list[TextTable]]:
        """Return the tables under their headings, in the order of the page."""
        signoff = self.signoff
        review = signoff.review
        sections: dict[str, Sequence[TextTable | None]] = {
            "What it costs": [signoff.comparison()],
            "The workload": [review.summary()],
            **self.answers,
            "Each class": class_tables(review.outcomes),
            "Each segment": self._segment_tables(),
            **({"The scorecard": self.scorecard} if self.scorecard else {}),
            "The certificate": [signoff.certified_classes()],
            "The review budget": [signoff.budgets(), signoff.own.other_costs()],
        }
        return {heading: list(filter(None, tables)) for heading, tables in sections.items()}

    def _segment_tables(self) -> list[TextTable]:
        """Return the tables of `--by`, and those of the certificate where they say more."""
        asked = self.segments.tables
        certified = self.signoff.certified_segments()
        if [table.rows for table in asked] == [table.rows for table in certified]:
            return asked
        return [*asked, *certified]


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
    return Review(outcomes, run.outputs("val"), describe_samples(result), subject_of(result))


def run_details(run: Run, with_samples: bool, by: str | None = None) -> RunDetails:
    result = run.result()
    certificate = None
    # A report must work without the model file, but no certificate is valid without it.
    with suppress(InputError):
        certificate = run.latest_certificate()
    scorecard: list[TextTable] = []
    with suppress(InputError):  # it too comes from the model file
        scorecard = scorecard_tables(run)
    notes = [*result["notes"], *result["choices"]]
    signoff = SignOff(review_of(run), certificate)
    galleries = _galleries(run, signoff.review.outcomes) if with_samples else {}
    segments = segment_findings(run, signoff.review, by)
    largest_first = sorted((result.get("importance") or {}).items(), key=lambda pair: -pair[1])
    importance = dict(largest_first[:_INPUTS_SHOWN])
    origin = _origin(run, certificate)
    answers = answer_tables(result)
    return RunDetails(signoff, notes, galleries, segments, importance, origin, scorecard, answers)


def _origin(run: Run, certificate: Certificate | None) -> dict[str, str]:
    record = run.record()
    result = run.result()
    has_guard = certificate is not None and run.policy().guard is not None
    origin = {
        "The rule": describe_rule(Costs.of(result), certificate, has_guard, subject_of(result)),
        "This run's id": record.id,
        "Made from the runs": ", ".join(record.parents) or "none",
        "Earlier runs behind those": ", ".join(dict.fromkeys(record.ancestors)),
        "Data": result["data"],
        "Checksum of the data": record.data,
        "Checksums of the updates' data": ", ".join(record.updated_on),
    }
    if certificate:
        origin["Checksum of the certified model"] = certificate.evidence["weights"]
        origin["Certified at"] = certificate.evidence.get("made_at", "")
    return {name: value for name, value in origin.items() if value}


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
    ranking = "chance of being right" if "answers" in result else "softmax confidence"
    subject = subject_of(result)
    lines.append(f"The best threshold is on this {subject}'s {ranking}, chosen on validation data.")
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
