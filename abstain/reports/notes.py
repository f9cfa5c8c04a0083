"""Notes for tables and captions: training budgets, departures from the paper, and legends."""

import re
from collections.abc import Callable, Iterable, Sequence

from abstain.config.identity import grouped
from abstain.config.slots import ANSWERS
from abstain.decisions.costs import LOSS
from abstain.decisions.measures import ECE_BINS, ON_PROBABILITIES, needs_temperature, percent_in
from abstain.reports.options import Column, ReportOptions, split_metric
from abstain.reports.published import fuller_budget, is_cut, without_comparison
from abstain.reports.rows import Block, Row
from abstain.reports.significance import BETTER, WORSE, PairedTests, named_row
from abstain.reports.statistics import LEVEL
from abstain.runtime.messages import pluralize

_MEANINGS = {
    "auroc": "how well the confidence tells right answers from wrong ones; higher is better",
    "ece": f"the expected calibration error of the likeliest class, over {ECE_BINS} bins",
    "nll": "the negative log-likelihood",
    "balanced_loss": f"the mean over the true classes of the {LOSS} in each",
    "balanced_error": "the mean over the true classes of the error among each one's answers",
    "error_without_abstention": "the error with no abstention",
    "best_threshold": f"the {LOSS} of the best softmax threshold on validation data",
    "excess_risk": f"{LOSS} less the Bayes risk",
    "system_error": "the wrong answers of the model and the expert together",
    "expert_error": "the share of wrong answers on the deferred rows",
    "always_abstain": f"the {LOSS} of deferring every row",
}


def budget(row: Row, compared: bool = True) -> str:
    """Describe a row's training budget: its network and its number of epochs.

    If `compared` is true and the row cites the paper, mention the paper's budget if it is larger.
    """
    settings = row.settings
    network = settings.get("model.backbone")
    if row.method == ANSWERS:
        return "fitted on logged answers"
    if not network:
        return "another model's scores, calibrated"
    if network == "resnet":
        network = f"ResNet-{_trained_with(row, 'model.backbone.depth')}"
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
    count = _trained_with(row, "trainer.max_epochs")
    unit = "partial epoch" if is_cut(settings) else "epoch"
    epochs = pluralize(int(count), unit) if count.isdigit() else f"{count} {unit}s"
    paper_budget = fuller_budget(row.data, settings) if compared and row.cites_paper else None
    if paper_budget:
        return f"reduced budget: {network}, {epochs} (the paper: {paper_budget})"
    return f"{network}, {epochs}"


def _trained_with(row: Row, key: str) -> str:
    """Return a setting that is a count, or its range if a search has chosen it for each seed."""
    return _span(entry.setting(key) for entry in row.finished or row.entries)


def _span(counts: Iterable[int]) -> str:
    ordered = sorted(set(counts))
    return f"{ordered[0]} to {ordered[-1]}" if len(ordered) > 1 else str(ordered[0])


def budgets(rows: Iterable[Row], compared: bool = True) -> str:
    return "; ".join(dict.fromkeys(budget(row, compared) for row in rows))


def seeds(rows: Iterable[Row]) -> str:
    counts = sorted({len(row.finished) for row in rows})
    return (
        pluralize(counts[0], "seed") if len(counts) == 1 else f"{counts[0]} to {counts[-1]} seeds"
    )


def on_search(rows: Sequence[Row]) -> list[str]:
    """Return the sentences of a caption that state each search's budget and rule of choice."""
    tuned = [row for row in rows if row.tuning and row.finished]
    sentences = []
    for group in grouped(tuned, lambda row: row.tuning):
        assert group[0].tuning
        description = group[0].tuning.description()
        if not all(row.costs.is_plain for row in group):
            description = description.replace(LOSS, "cost")
        sentences.append(f"{_tuned_methods(group, tuned, rows)} was tuned {description}")
    untuned = {row.data for row in rows} - {row.data for row in tuned}
    if tuned and untuned:
        sentences.append(f"There was no search on {', '.join(sorted(untuned))}.")

    scored: dict[str, list[int]] = {}
    overlapping: dict[str, None] = {}
    for row in tuned:
        assert row.tuning
        choices = [entry.choice for entry in row.finished if entry.choice]
        if any(choice.tried < row.tuning.budget for choice in choices):
            scored.setdefault(row.label, []).extend(choice.tried for choice in choices)
        if any(choice.shares_test_rows for choice in choices):
            overlapping[row.data] = None
    if scored:
        counts = ", ".join(f"{_span(tried)} for {label}" for label, tried in scored.items())
        sentences.append(f"In some searches, fewer settings gave a result: {counts}.")
    if overlapping:
        sentences.append(
            f"On {', '.join(overlapping)}, the settings were chosen on rows that include test rows "
            "of other seeds, so the tuned figures may be too good."
        )
    return sentences


def _tuned_methods(group: Sequence[Row], tuned: Sequence[Row], rows: Sequence[Row]) -> str:
    """Return the subject of a sentence about `group`, which is some of the `tuned` rows."""
    data_sets = list(dict.fromkeys(row.data for row in group))
    place = f"On {', '.join(data_sets)}"
    rivals = [row for row in rows if row.data in data_sets and row not in group]
    if any(row in tuned for row in rivals):
        labels = list(dict.fromkeys(row.label for row in group))
        efforts = {row.effort for row in group}
        if len(labels) == 1:
            return f"{place}, {labels[0]}"
        if len(efforts) == 1 and all(efforts):
            return f"Each method marked ({group[0].effort})"
        return f"{place}, each of {' and '.join(labels)}"
    has_untuned = any(not (row.tuning or row.is_default) for row in rivals)
    methods = "searched method" if has_untuned else "method"
    if all(row.data in data_sets for row in rows):
        return f"Each {methods}"
    return f"{place}, each {methods}"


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


def brief_departures(rows: Sequence[Row]) -> list[str]:
    """List the changes to the methods and the protocol, with no mention of the paper."""
    sentences = departures(rows, without_comparison)
    return [re.sub(r"(?i)^(\w+): (?=\1 )", "", sentence) for sentence in sentences]


def departures(rows: Sequence[Row], shorten: Callable[[str], str] = str) -> list[str]:
    """List the departures from the paper. One that applies to only some methods names them."""
    holders: dict[str, list[Row]] = {}
    for row in rows:
        for sentence in row.departures:
            holders.setdefault(shorten(sentence), []).append(row)
    all_methods = {row.with_effort(row.objective) for row in rows if row.finished}
    sentences = []
    for sentence, group in holders.items():
        names = list(dict.fromkeys(row.with_effort(row.objective) for row in group))
        # On other data sets, a search may have chosen a setting for which it does not hold.
        others = (row for row in rows if row.tuning and row.finished and row not in group)
        if any(row.with_effort(row.objective) in names for row in others):
            names = list(dict.fromkeys(f"{row.label} on {row.data}" for row in group))
        is_general = set(names) == all_methods
        sentences.append(sentence if is_general else f"{', '.join(names)}: {sentence}")
    return sentences


def remarks(rows: Iterable[Row]) -> list[str]:
    """List the caveats on how these rows' test metrics were measured."""
    all_remarks = (remark for row in rows for entry in row.finished for remark in entry.remarks)
    return list(dict.fromkeys(all_remarks))


def what_is_shown(
    blocks: Sequence[Block], options: ReportOptions, among: str = "seeds", subject: str = "figures"
) -> str:
    """Return the note that explains what the table's cells hold."""
    rows = [row for block in blocks for row in block.finished]
    note = f"Test {subject}."
    if any(len(row.finished) > 1 for row in rows):
        spread = "their standard deviation"
        if options.spread == "ci95":
            spread = "half its 95% interval"
            if any(row.overlap for row in rows):
                spread += ", which is widened where the seeds' splits overlap"
        note = f"Test {subject}: the mean over {among} ± {spread}."
    errors = [column for column in options.chosen() if column.metric == "misclassification_error"]
    if errors:
        note += " The error is the share of the answers that are wrong."
    if any(_lacks_seeds(row, column) for row in rows for column in errors):
        note += " Seeds that answered nothing are left out of it, and brackets count the rest."
    return note


def _lacks_seeds(row: Row, column: Column) -> bool:
    estimate = row.metric(column.metric, column.split)
    return estimate is not None and estimate.count < len(row.finished)


def fixed_test_sets(blocks: Sequence[Block]) -> list[str]:
    """Return a note naming the data sets whose seeds all share one test set, if there are any."""
    repeated = (row for block in blocks for row in block.rows if len(row.finished) > 1)
    fixed = ", ".join(dict.fromkeys(row.data for row in repeated if not row.overlap))
    if not fixed:
        return []
    return [f"All seeds of {fixed} share one test set, so the intervals hold only for that set."]


def on_columns(
    header: Sequence[str], options: ReportOptions, blocks: Sequence[Block] = ()
) -> list[str]:
    """Return notes that explain the less obvious column headings and any use of --select."""
    notes = []
    if "paper" in header:
        notes.append("paper: the published figure, from a single run.")
    if "never" in header:
        methods = {row.method for block in blocks for row in block.rows}
        if methods == {ANSWERS}:
            note = (
                f"never: the {LOSS} if every answer is passed on. threshold: the {LOSS} with the "
                "threshold on the chance of being right that is best on validation data."
            )
        else:
            note = (
                f"never: the {LOSS} of the same model if it never abstains. threshold: its {LOSS} "
                "with the softmax threshold that is best on validation data."
            )
        if not options.deferral:
            note += " Always abstaining costs c."
        notes.append(note)
    for column in options.chosen():
        meaning = _meaning(column.metric)
        if meaning:
            notes.append(f"{column.heading}: {meaning}.")
    if options.select:
        notes.append(f"Chosen by mean validation {LOSS}: {', '.join(options.select)}.")
    return notes


def _meaning(metric: str) -> str | None:
    if metric.startswith("error@"):
        return f"the error among the surest {percent_in(metric):g}%"
    if metric.startswith("coverage@"):
        return (
            "the largest share of these rows that a threshold answers with at most "
            f"{percent_in(metric):g}% error; higher is better"
        )
    return _MEANINGS.get(metric)


def on_temperatures(blocks: Sequence[Block], options: ReportOptions) -> list[str]:
    """Return a note naming the methods whose ECE or NLL needed a temperature, if there are any."""
    chosen = {split_metric(column.metric)[1] for column in options.chosen()}
    metrics = [metric.upper() for metric in ON_PROBABILITIES if metric in chosen]
    if not metrics:
        return []
    runs: dict[str, list[bool]] = {}
    for row in (row for block in blocks for row in block.finished):
        fitted = (needs_temperature(entry.outputs("val")) for entry in row.finished)
        runs.setdefault(row.objective, []).extend(fitted)
    methods = [
        name if all(fitted) else f"{name} ({sum(fitted)} of {len(fitted)} runs)"
        for name, fitted in runs.items()
        if any(fitted)
    ]
    if not methods:
        return []
    return [
        f"{' and '.join(metrics)} of {', '.join(methods)}: from a softmax with a temperature "
        "fitted on validation rows, as those runs saved no probabilities."
    ]


def paired_test(blocks: Sequence[Block], tests: PairedTests, options: ReportOptions) -> str:
    """Name the test behind a table's marks, with its corrections and its level."""
    corrections = []
    if any(row.overlap for block in blocks for row in block.finished):
        corrections.append("Nadeau and Bengio's correction")
    if options.corrected and tests.count > 1:
        corrections.append(f"Holm's correction for {tests.count:,} comparisons")
    with_corrections = f", with {' and '.join(corrections)}" if corrections else ""
    return f"a two-sided paired t-test over the seeds{with_corrections}, at p < {LEVEL}"


def on_against(blocks: Sequence[Block], tests: PairedTests, options: ReportOptions) -> str:
    """Explain the marks of --against, and say where its method has nothing to be tested with."""
    assert options.against
    references = {block: named_row(block, options.against) for block in blocks}
    rivals = [row for block in blocks for row in block.finished if row is not references[block]]
    name = next(row.with_effort(row.objective) for row in references.values() if row)
    if any(row.with_effort(row.objective) == name for row in rivals):  # only settings differ
        name = options.against
    if not tests.count:
        return f"Nothing is tested against {name}, as no other row shares two splits with it."
    test = paired_test(blocks, tests, options)
    note = f"A {WORSE} means worse and a {BETTER} better than {name}, by {test}."
    tested = {row for (row, _), gap in tests.gaps.items() if gap.p is not None}
    untested = [f"{row.label} on {row.data}" for row in rivals if row not in tested]
    if untested:
        note += f" Not tested, for lack of two shared splits: {', '.join(dict.fromkeys(untested))}."
    return note


def on_shifts(blocks: Sequence[Block], options: ReportOptions) -> list[str]:
    """Return notes that describe each extra test set in the table."""
    entries = (entry for block in blocks for row in block.rows for entry in row.finished)
    about = {name: shift["about"] for entry in entries for name, shift in entry.shifts.items()}
    shown = dict.fromkeys(split_metric(column.metric)[0] for column in options.chosen())
    notes = [
        f"{', '.join(names)}: {about[names[0]]}."
        for names in grouped(filter(None, shown), about.get)
    ]
    return (
        [f"A column that is named after a test set holds the {LOSS} on it.", *notes]
        if notes
        else []
    )
