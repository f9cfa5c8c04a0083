"""Saying what an exported file holds of the training data."""

from abstain.deploy.run_model import RunModel
from abstain.runs.run import Run
from abstain.scoring.scorer import TorchScorer
from abstain.tables.privacy import MIN_ROWS
from abstain.tables.text import numbering


def describe_contents(run: Run, model: RunModel) -> str:
    """Return a few sentences for whoever is about to hand the file on."""
    columns = model.schema.columns or []
    held = ["the weights", "the class names"]
    is_earlier = run.record().keeps_rare_values
    min_rows = 1 if is_earlier else run.config()["data"]["init_args"].get("min_rows", 1)
    if columns:
        ends = "rounded at its ends" if min_rows > 1 else "which may show its exact extremes"
        held.append(f"each column's name and histogram, {ends}")
    if not model.schema.scores:
        values = sum(len(column.get("categories", ())) for column in columns)
        ngrams = sum(len(numbering(column.get("vocabulary", ""))) for column in columns)
        counts = {"category values": values, "words and parts of words": ngrams}
        held += [f"{count:,} {kind}" for kind, count in counts.items() if count]
    sentences = [f"The file holds {'; '.join(held)}."]

    if columns and not model.schema.scores and min_rows > 1:
        sentences.append(f"Each category value or word is from at least {min_rows} rows or groups.")
    elif columns and not model.schema.scores:
        sentences.append(
            "A category value or word may be from a single row, and give away its class."
        )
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


def _may_hold_rows(model: RunModel) -> bool:
    if model.policy.guard is not None:
        return True
    weights = model.scorer.module.state_dict() if isinstance(model.scorer, TorchScorer) else {}
    return any(key.endswith("kernel.centres") and weights[key].numel() for key in weights)
