"""The table of results as plain text for a terminal, and as Markdown."""

import re
import textwrap
from itertools import islice

from abstain.reports.tables.table import ResultTable
from abstain.runtime.messages import printable
from abstain.runtime.text import text_table


def for_terminal(table: ResultTable) -> str:
    """Return the table and its notes as aligned text, with a * in place of bold."""
    cells = [table.marked(line, printable, "*{}") for _, lines in table.sections for line in lines]
    header, *rows = text_table(table.header, cells, gap=2).splitlines()  # all sections align
    text = []
    remaining = iter(rows)
    for title, lines in table.sections:
        if title:
            text.append(printable(title))
        text += [header, *islice(remaining, len(lines)), ""]
    for note in table.notes:
        starred = re.sub("(?:^|(?<=\\. ))Bold(?: marks|:)", "A * marks", note)
        text += textwrap.wrap(printable(starred), 100, subsequent_indent="  ")
    return "\n".join(text)


def escape_markdown(text: str) -> str:
    """Escape Markdown syntax. An underscore between letters is not markup, so it is kept."""
    return re.sub(r"[\\`*\[\]<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def markdown_rows(header: list[str], rows: list[list[str]]) -> str:
    """Join cells that are escaped already into a Markdown table."""
    rule = [":--", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))


def to_markdown(table: ResultTable) -> str:
    parts = []
    for title, lines in table.sections:
        rows = [table.marked(line, escape_markdown, "**{}**") for line in lines]
        parts += [f"**{escape_markdown(title)}**", markdown_rows(table.header, rows)]
    return "\n\n".join([*parts, "\n".join(f"- {escape_markdown(n)}" for n in table.notes)]) + "\n"
