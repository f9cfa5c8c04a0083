"""What the report of a single run adds to that of a sweep."""

from dataclasses import dataclass
from typing import Any

from abstain.metrics.summary import Outputs, reported_split, telling_samples
from abstain.reports.review import Review
from abstain.runs.reader import Run


@dataclass(frozen=True)
class Account:
    """`galleries` maps a title to pictures, each with a `name`, a `caption` and its `jpeg`."""

    review: Review
    notes: list[str]
    galleries: dict[str, list[dict[str, Any]]]


def kind_of_rows(result: dict[str, Any]) -> str:
    if result["test"]:
        return "test samples"
    return "out-of-fold samples" if result.get("folds") else "validation samples"


def review_of(run: Run) -> Review:
    result = run.result()
    shown, classes = run.outputs(reported_split(result)), result["classes"]
    return Review(shown, run.outputs("val"), classes, result["cost"], kind_of_rows(result))


def account_of(run: Run) -> Account:
    review, result, galleries = review_of(run), run.result(), {}
    if thumbnails := run.thumbnails():
        titles = "The most doubtful images", "The most confident mistakes"
        for title, chosen in zip(titles, telling_samples(review.shown), strict=True):
            galleries[title] = [
                thumbnails[int(review.shown.index[n])] | _caption(review.shown, n, review.classes)
                for n in chosen
            ]
    return Account(review, [*result["notes"], *result["choices"]], galleries)


def _caption(outputs: Outputs, n: int, classes: list[str]) -> dict[str, str]:
    truth, guess = classes[int(outputs.target[n])], classes[int(outputs.scores[n].argmax())]
    verb = "answered" if outputs.acceptance[n] > 0 else "refused, guessing"
    return {"caption": f"{truth}: {verb} {guess}"}
