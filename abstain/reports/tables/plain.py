"""The table for a terminal, and in Markdown."""

import re
import textwrap

from abstain.messages import printable
from abstain.reports.tables.table import LOSS, Table


def for_terminal(table: Table) -> str:
    sections = [
        (title, [table.marked(line, printable, "*{}") for line in lines])
        for title, lines in table.sections
    ]
    everything = [table.header, *(cells for _, lines in sections for cells in lines)]
    widths = [max(map(len, column)) for column in zip(*everything, strict=True)]

    def aligned(cells: list[str]) -> str:
        label, *figures = zip(cells, widths, strict=True)
        return "  ".join([label[0].ljust(label[1]), *(c.rjust(w) for c, w in figures)]).rstrip()

    text = []
    for title, lines in sections:
        text += [printable(title), *map(aligned, [table.header, *lines]), ""]
    for note in table.notes:
        starred = note.replace(f"Bold marks an {LOSS}", f"A * marks an {LOSS}")
        text += textwrap.wrap(printable(starred), 100, subsequent_indent="  ")
    return "\n".join(text)


def escape_markdown(text: str) -> str:
    """An underscore between letters is no markup, and stays readable."""
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def markdown_rows(header: list[str], rows: list[list[str]]) -> str:
    """From cells that are escaped already."""
    rule = [":--", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))


def to_markdown(table: Table) -> str:
    parts = []
    for title, lines in table.sections:
        rows = [table.marked(line, escape_markdown, "**{}**") for line in lines]
        parts += [f"**{escape_markdown(title)}**", markdown_rows(table.header, rows)]
    return "\n\n".join([*parts, "\n".join(f"- {escape_markdown(n)}" for n in table.notes)]) + "\n"
