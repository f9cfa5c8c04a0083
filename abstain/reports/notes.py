"""What a reader must know about some rows: their budget, and where they depart from the paper."""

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
    """Name the network and the epochs; if `compared`, beside the paper's where those are more."""
    settings = row.settings
    if not (network := settings.get("model.backbone")):
        return "another model's scores, calibrated"
    if network == "resnet":
        network = f"ResNet-{settings['model.backbone.depth']}"
    elif network == "mlp":
        network = "MLP"
    network = network.rpartition(".")[2]
    if encoder := settings.get("data.encoder"):
        network = (
            f"{network} on pretrained {encoder}"
            if settings.get("data.frozen", True)
            else f"pretrained {encoder}"
        )
    epochs = pluralize(
        settings["trainer.max_epochs"], "partial epoch" if is_cut(settings) else "epoch"
    )
    if compared and (fuller := fuller_budget(row.data, settings)):
        return f"reduced budget: {network}, {epochs} (the paper: {fuller})"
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
    """List the departures from the paper, each with its methods unless that is all of them."""
    methods: dict[str, dict[str, None]] = {}
    for row in rows:
        for sentence in row.finished[0].result["departures"] if row.finished else []:
            methods.setdefault(shorten(sentence), {})[row.objective] = None
    everyone = {row.objective for row in rows if row.finished}
    return [
        sentence if set(names) == everyone else f"{', '.join(names)}: {sentence}"
        for sentence, names in methods.items()
    ]


def remarks(rows: Iterable[Row]) -> list[str]:
    """List the caveats on how these rows' test metrics were measured."""
    said = (each for row in rows for entry in row.finished for each in entry.remarks)
    return list(dict.fromkeys(said))


def what_is_shown(blocks: Sequence[Block], options: ReportOptions, among: str = "seeds") -> str:
    """Say what a cell holds."""
    has_error = any(each.metric == "misclassification_error" for each in options.chosen())
    if not any(len(row.finished) > 1 for block in blocks for row in block.rows):
        return "Test figures in %." + " The error is among the answers." * has_error
    spread = "their standard deviation"
    if options.spread == "ci95":
        spread = "half its 95% interval, widened where the splits overlap"
    error = (
        " The error is among the answers; where some seeds gave none, brackets count the others."
    )
    return f"Test figures in %: the mean over {among} ± {spread}.{error * has_error}"


def fixed_test_sets(blocks: Sequence[Block]) -> list[str]:
    repeated = (row for block in blocks for row in block.rows if len(row.finished) > 1)
    fixed = ", ".join(dict.fromkeys(row.data for row in repeated if not row.overlap))
    return [f"All seeds of {fixed} share one test set: intervals are for it alone."] * bool(fixed)


def on_columns(header: Sequence[str], options: ReportOptions) -> list[str]:
    """Explain the headings that need it, and any selection."""
    found = ["paper: the published figure, from a single run."] * ("paper" in header)
    if "never" in header:
        found.append(
            f"never, threshold: the {LOSS} of the same scores with no abstention, and with the "
            "best threshold on validation data."
            + " Always abstaining costs c."
            * (not options.deferral)
        )
    for column in options.chosen():
        if coverage := coverage_of(column.metric):
            found.append(f"{column.heading}: the error among the surest {100 * coverage:g}%.")
        elif column.metric in _MEANINGS:
            found.append(f"{column.heading}: {_MEANINGS[column.metric]}.")
    if options.select:
        found.append(f"Chosen by mean validation {LOSS}: {', '.join(options.select)}.")
    return found


def on_shifts(blocks: Sequence[Block], options: ReportOptions) -> list[str]:
    """Say what each further test set is."""
    entries = (entry for block in blocks for row in block.rows for entry in row.finished)
    about = {name: shift["about"] for entry in entries for name, shift in entry.shifts.items()}
    shown = dict.fromkeys(split_metric(column.metric)[0] for column in options.chosen())
    found = [
        f"{', '.join(names)}: {about[names[0]]}."
        for names in grouped(filter(None, shown), about.get)
    ]
    return [f"Under a test set's name alone stands the {LOSS} there.", *found] if found else []
