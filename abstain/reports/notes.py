"""Notes for tables and captions: training budgets, departures from the paper, and legends."""

from collections.abc import Callable, Iterable, Sequence

from abstain.config.identity import grouped
from abstain.decisions.costs import LOSS
from abstain.reports.options import ReportOptions, coverage_of, split_metric
from abstain.reports.published import fuller_budget, is_cut
from abstain.reports.rows import Block, Row
from abstain.runtime.messages import pluralize

_MEANINGS = {
    "error_without_abstention": "the error with no abstention",
    "best_threshold": f"the {LOSS} of the best softmax threshold on validation data",
    "excess_risk": f"{LOSS} less the Bayes risk",
    "system_error": "the wrong answers of the model and the expert together",
    "expert_error": "on the rows that the expert got",
    "always_abstain": f"the {LOSS} of deferring every row",
}


def budget(row: Row, compared: bool = True) -> str:
    """Describe a row's training budget: its network and its number of epochs.

    If `compared` is true and the paper's budget is larger, mention that budget too.
    """
    settings = row.settings
    network = settings.get("model.backbone")
    if not network:
        return "another model's scores, calibrated"
    if network == "resnet":
        network = f"ResNet-{settings['model.backbone.depth']}"
    elif network == "mlp":
        network = "MLP"
    network = network.rpartition(".")[2]
    encoder = settings.get("data.encoder")
    if encoder:
        network = (
            f"{network} on pretrained {encoder}"
            if settings.get("data.frozen", True)
            else f"pretrained {encoder}"
        )
    epochs = pluralize(
        settings["trainer.max_epochs"], "partial epoch" if is_cut(settings) else "epoch"
    )
    paper_budget = fuller_budget(row.data, settings) if compared else None
    if paper_budget:
        return f"reduced budget: {network}, {epochs} (the paper: {paper_budget})"
    return f"{network}, {epochs}"


def budgets(rows: Iterable[Row], compared: bool = True) -> str:
    return "; ".join(dict.fromkeys(budget(row, compared) for row in rows))


def seeds(rows: Iterable[Row]) -> str:
    counts = sorted({len(row.finished) for row in rows})
    return (
        pluralize(counts[0], "seed") if len(counts) == 1 else f"{counts[0]} to {counts[-1]} seeds"
    )


def first_sentence(text: str) -> str:
    return text.partition(". ")[0].rstrip(".") + "."


def hardware(rows: Iterable[Row]) -> str:
    names = (
        entry.result["hardware"]["name"]
        for row in rows
        for entry in row.finished
        if entry.result["epochs"]
    )
    return ", ".join(dict.fromkeys(names))


def departures(rows: Sequence[Row], shorten: Callable[[str], str] = str) -> list[str]:
    """List the departures from the paper. One that applies to only some methods names them."""
    methods: dict[str, dict[str, None]] = {}
    for row in rows:
        for sentence in row.finished[0].result["departures"] if row.finished else []:
            methods.setdefault(shorten(sentence), {})[row.objective] = None
    all_methods = {row.objective for row in rows if row.finished}
    return [
        sentence if set(names) == all_methods else f"{', '.join(names)}: {sentence}"
        for sentence, names in methods.items()
    ]


def remarks(rows: Iterable[Row]) -> list[str]:
    """List the caveats on how these rows' test metrics were measured."""
    all_remarks = (remark for row in rows for entry in row.finished for remark in entry.remarks)
    return list(dict.fromkeys(all_remarks))


def what_is_shown(blocks: Sequence[Block], options: ReportOptions, among: str = "seeds") -> str:
    """Return the note that explains what the table's cells hold."""
    has_error = any(column.metric == "misclassification_error" for column in options.chosen())
    if not any(len(row.finished) > 1 for block in blocks for row in block.rows):
        error = " The error is among the answers." if has_error else ""
        return "Test figures in %." + error
    spread = "their standard deviation"
    if options.spread == "ci95":
        spread = "half its 95% interval, widened where the splits overlap"
    error = (
        " The error is among the answers; where some seeds gave none, brackets count the others."
    )
    note = f"Test figures in %: the mean over {among} ± {spread}."
    return note + error if has_error else note


def fixed_test_sets(blocks: Sequence[Block]) -> list[str]:
    """Return a note naming the data sets whose seeds all share one test set, if there are any."""
    repeated = (row for block in blocks for row in block.rows if len(row.finished) > 1)
    fixed = ", ".join(dict.fromkeys(row.data for row in repeated if not row.overlap))
    if not fixed:
        return []
    return [f"All seeds of {fixed} share one test set: intervals are for it alone."]


def on_columns(header: Sequence[str], options: ReportOptions) -> list[str]:
    """Return notes that explain the less obvious column headings and any use of --select."""
    notes = []
    if "paper" in header:
        notes.append("paper: the published figure, from a single run.")
    if "never" in header:
        note = (
            f"never, threshold: the {LOSS} of the same scores with no abstention, and with the "
            "best threshold on validation data."
        )
        if not options.deferral:
            note += " Always abstaining costs c."
        notes.append(note)
    for column in options.chosen():
        coverage = coverage_of(column.metric)
        if coverage:
            notes.append(f"{column.heading}: the error among the surest {100 * coverage:g}%.")
        elif column.metric in _MEANINGS:
            notes.append(f"{column.heading}: {_MEANINGS[column.metric]}.")
    if options.select:
        notes.append(f"Chosen by mean validation {LOSS}: {', '.join(options.select)}.")
    return notes


def on_shifts(blocks: Sequence[Block], options: ReportOptions) -> list[str]:
    """Return notes that describe each extra test set in the table."""
    entries = (entry for block in blocks for row in block.rows for entry in row.finished)
    about = {name: shift["about"] for entry in entries for name, shift in entry.shifts.items()}
    shown = dict.fromkeys(split_metric(column.metric)[0] for column in options.chosen())
    notes = [
        f"{', '.join(names)}: {about[names[0]]}."
        for names in grouped(filter(None, shown), about.get)
    ]
    return [f"Under a test set's name alone stands the {LOSS} there.", *notes] if notes else []
