"""The marks on a table's figures, which mean the same in every table and format.

Bold, or a * in a terminal, marks the best mean. A † marks a figure that is significantly better
than all others. With --against, • and ◦ take the place of the †.
"""

from collections.abc import Sequence

from abstain.decisions.measures import higher_is_better
from abstain.reports import notes
from abstain.reports.options import Column, ReportOptions, split_metric
from abstain.reports.rows import Block, Row
from abstain.reports.significance import PairedTests


def significance_mark(
    block: Block, row: Row, metric: str, tests: PairedTests, options: ReportOptions
) -> str:
    """Return the mark that follows a figure, which is often empty. `on_marks` explains it."""
    if options.against:
        return tests.mark(row, metric)
    return "†" if tests.is_winner(block, row, metric) else ""


def has_best_mean(block: Block, row: Row, metric: str) -> bool:
    """Return whether the block has several finished rows and this one is best after rounding."""
    best_row = block.best(metric)
    best = best_row and best_row.metric(metric)
    estimate = row.metric(metric)
    if not (best and estimate and block.finished[1:]):
        return False
    return row.number(metric, estimate.mean) == row.number(metric, best.mean)


def on_marks(
    blocks: Sequence[Block], tests: PairedTests, options: ReportOptions, ranked: Sequence[Column]
) -> str:
    """Return the sentences of a caption that explain the bold figures and the marks, if any."""
    repeated = any(len(row.finished) > 1 for block in blocks for row in block.finished)
    sentences = [] if repeated else ["One seed, so there is no spread and no test."]
    if ranked and any(block.finished[1:] for block in blocks):
        sentences.append(on_bold(ranked))
        if repeated and options.against:
            sentences.append(notes.on_against(blocks, tests, options))
        elif repeated:
            relation = "better than" if _any_higher_is_better(ranked) else "below"
            test = notes.paired_test(blocks, tests, options)
            sentences.append(f"A † marks a mean that is {relation} every other, by {test}.")
    return " ".join(sentences)


def on_bold(ranked: Sequence[Column]) -> str:
    return f"Bold: the {'best' if _any_higher_is_better(ranked) else 'lowest'} mean."


def _any_higher_is_better(columns: Sequence[Column]) -> bool:
    return any(higher_is_better(split_metric(column.metric)[1]) for column in columns)
