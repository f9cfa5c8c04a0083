"""What is shown of a single run: its closing table, and the details on its report's page."""

import textwrap
from dataclasses import dataclass
from typing import Any

from abstain.decisions.rule import decide
from abstain.metrics.summary import Outputs, compared_rules, notable_samples, reported_split
from abstain.reports.review import ESTIMATES, Review
from abstain.runs.reader import Run
from abstain.runtime.messages import printable
from abstain.runtime.text import text_table


@dataclass(frozen=True)
class RunDetails:
    """A lone run's part of the page. A gallery's pictures have a `name`, `caption` and `jpeg`."""

    review: Review
    notes: list[str]
    galleries: dict[str, list[dict[str, Any]]]


def describe_samples(result: dict[str, Any]) -> str:
    if result["test"]:
        return "test samples"
    return "out-of-fold samples" if result.get("folds") else "validation samples"


def review_of(run: Run) -> Review:
    result = run.result()
    shown, classes = run.outputs(reported_split(result)), result["classes"]
    return Review(shown, run.outputs("val"), classes, result["cost"], describe_samples(result))


def run_details(run: Run) -> RunDetails:
    review, result, galleries = review_of(run), run.result(), {}
    if thumbnails := run.thumbnails():
        titles = "The most doubtful images", "The most confident mistakes"
        for title, chosen in zip(titles, notable_samples(review.shown), strict=True):
            galleries[title] = [
                thumbnails[int(review.shown.index[n])] | _caption(review.shown, n, review.classes)
                for n in chosen
            ]
    return RunDetails(review, [*result["notes"], *result["choices"]], galleries)


def _caption(outputs: Outputs, n: int, classes: list[str]) -> dict[str, str]:
    guess, abstain = decide(outputs.scores[n], outputs.acceptance[n])
    verb = "refused, guessing" if abstain else "answered"
    return {"caption": f"{classes[int(outputs.target[n])]}: {verb} {classes[int(guess)]}"}


_COLUMNS = {
    "abstention_loss": "L0-1-c",
    "misclassification_error": "error when answering",
    "rejection_ratio": "rejection ratio",
}


def closing_table(result: dict[str, Any]) -> str:
    rules, test = compared_rules(result), result[reported_split(result)]
    rows = [[rule, *(_percent(each[key]) for key in _COLUMNS)] for rule, each in rules.items()]
    lines = [
        f"{printable(result['data'])}, cost {result['cost']}, seed {result['seed']}: "
        f"{test['samples']:,} {describe_samples(result)}, "
        f"after epoch {result['selected_epochs'][-1]} of {result['epochs']}",
        "",
        text_table(["", *_COLUMNS.values()], rows),
        "",
        "The best threshold is on this model's softmax confidence, chosen on validation data.",
        *result["choices"],
        *([f"With no negative labels, all figures are {ESTIMATES}."] * test["estimated"]),
    ]
    if "bayes_risk" in test:
        lines.append(
            f"By the true posterior, the Bayes risk is {_percent(test['bayes_risk'])}, and this "
            f"model's excess over it {_percent(test['excess_risk'])}."
        )
    if result["departures"]:
        lines.append("Departures from the paper:")
        for departure in result["departures"]:
            lines += textwrap.wrap(departure, 88, initial_indent="- ", subsequent_indent="  ")
    return "\n".join(lines)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"
