"""Saying what an exported file holds of the training data."""

from abstain.deploy.monitor.baseline import Baseline
from abstain.deploy.run_model import RunModel
from abstain.deploy.segments import min_rows_of
from abstain.runs.run import Run
from abstain.runtime.messages import pluralize
from abstain.scoring.scorer import TorchScorer
from abstain.tables.privacy import MIN_ROWS
from abstain.tables.text import numbering


def describe_contents(run: Run, model: RunModel, baseline: Baseline) -> str:
    """Return a few sentences for whoever is about to hand the file on."""
    columns = model.schema.columns or []
    is_earlier = run.record().keeps_rare_values
    values = 0
    ngrams = 0
    # In a run from scores, the only category values are the class names, which are listed anyway.
    if not model.schema.scores:
        values = sum(len(column.get("categories", ())) for column in columns)
        ngrams = sum(len(numbering(column.get("vocabulary", ""))) for column in columns)

    held = ["the calibration" if model.schema.scores else "the weights", "the class names"]
    if columns and baseline.reference:
        held.append("each column's name and histogram")
    elif columns:
        held.append("each column's name")
    if values:
        held.append(pluralize(values, "category value"))
    if ngrams:
        held.append(f"{ngrams:,} words and parts of words")
    if baseline.scores:
        rows = pluralize(len(baseline.scores), "held-out row")
        held.append(f"the exact scores of {rows}, by which `monitor` estimates the error")
    sentences = [f"The file holds {'; '.join(held)}."]

    if baseline.reference and any(column["kind"] == "number" for column in columns):
        sentences.append(_on_extremes(1 if is_earlier else min_rows_of(run)))
    # Data without this setting, such as a UCI table, keeps its rare categories.
    min_rows = 1 if is_earlier else run.config()["data"]["init_args"].get("min_rows", 1)
    if min_rows > 1 and (values or ngrams):
        sentences.append(f"Each category value or word is from at least {min_rows} rows or groups.")
    if min_rows == 1 and values:
        sentences.append("A category value may be from a single row, and give away its class.")
    if min_rows == 1 and ngrams:
        sentences.append("A word may be from only two rows, and give away their class.")
    if model.record.post_hoc == "knn":
        sentences.append("The score knn keeps the network's features of the training rows.")
    if is_earlier and _may_hold_rows(model):
        sentences.append(
            "An earlier release made this run, so its kernel member or its guard may hold whole "
            f"training rows. A new run holds only means over {MIN_ROWS} rows or more."
        )
    sentences.append(
        "There is no formal privacy guarantee: any model may leak facts about its training data."
    )
    return " ".join(sentences)


def _on_extremes(min_rows: int) -> str:
    if min_rows == 1:
        return "A histogram may show its column's exact least and greatest values."
    return (
        f"A histogram's least and greatest values are rounded, unless {min_rows} rows or groups "
        "share them."
    )


def _may_hold_rows(model: RunModel) -> bool:
    if model.policy.guard is not None:
        return True
    weights = model.scorer.module.state_dict() if isinstance(model.scorer, TorchScorer) else {}
    return any(key.endswith("kernel.centres") and weights[key].numel() for key in weights)
