"""LaTeX tables and figures for a two-column paper. The tables need only booktabs."""

from collections.abc import Callable, Mapping, Sequence

from abstain.reports.figures.layout import RenderedFigure
from abstain.reports.tables.table import Line, ResultTable, Section
from abstain.runtime.errors import warn

_ESCAPES = {
    **{letter: f"\\{letter}" for letter in "#$%&_{}"},
    **{letter: f"{{{letter}}}" for letter in "[]*"},  # after \\, these would start its arguments
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\textasciigrave{}",
    "-": "-{}",
    "±": r"$\pm$",
    "†": r"$^\dagger$",
    "•": r"$^\bullet$",
    "◦": r"$^\circ$",
    "–": "--",
    "ß": r"\ss{}",
}
_ACCENTED = "àáâãäåæçèéêëìíîïñòóôõöøùúûüýÿ"
# These lengths are in points.
_COLUMN_WIDTH = 228  # the narrowest usual column
_PAGE_WIDTH = 465  # the narrowest usual text block
_LETTER_WIDTH = 4.3  # in \footnotesize
_CELL_GAP = 6
_MIN_LABEL_WIDTH = 70
# The widths of narrow and wide characters, relative to an ordinary letter.
_RELATIVE_WIDTHS = dict.fromkeys(" .,:;il()[]-†•◦", 0.62) | dict.fromkeys("±@%=mwMW", 1.6)
_MAX_LINES_PER_PAGE = 44


def escape_latex(text: str) -> str:
    """Escape text for plain pdflatex. A character that it has no font for becomes "(U+XXXX)"."""

    def escaped(letter: str) -> str:
        if letter in _ESCAPES:
            return _ESCAPES[letter]
        if " " <= letter <= "~" or letter in _ACCENTED + _ACCENTED.upper():
            return letter
        return " " if letter.isspace() else f"(U+{ord(letter):04X})"

    return "".join(map(escaped, text))


def _escape_cell(text: str) -> str:
    """Escape a cell. A last • or ◦ hangs into the gap after it, so that figures stay aligned."""
    if text.endswith(("•", "◦")):
        return rf"{escape_latex(text[:-1])}\rlap{{{escape_latex(text[-1])}}}"
    return escape_latex(text)


def to_latex(
    table: ResultTable, label: str = "results", widen: bool = False, is_text: bool = False
) -> str:
    """Return the table as LaTeX.

    The table takes one column if it fits, and otherwise spans both. A table that is taller than a
    page is split into several parts. `widen` doubles the gaps between columns, if there is room.
    `is_text` says that the cells hold words, which are aligned left, and not a report's metrics.
    """
    label_width, *other_widths = _column_widths(table)
    metrics_width = sum(other_widths)
    fits_column = label_width + metrics_width <= _COLUMN_WIDTH
    label_room = (_COLUMN_WIDTH if fits_column else _PAGE_WIDTH) - metrics_width
    if not (is_text or fits_page(table)):
        warn("table.tex is wider than a page. Choose fewer --columns.")
    wrap_labels = label_width > label_room
    label_spec = "l"
    if wrap_labels:
        label_spec = f"p{{{max(label_room, _MIN_LABEL_WIDTH) - _CELL_GAP:.0f}pt}}"
    has_room = label_room - label_width >= _CELL_GAP * len(other_widths)
    half_gap = _CELL_GAP if widen and has_room else _CELL_GAP // 2
    cell_spec = ("l" if is_text else "r") * len(other_widths)
    environment = "table" if fits_column else "table*"
    caption, *notes = map(escape_latex, table.notes)

    def row(cells: list[str]) -> str:
        prefix = r"\raggedright " if wrap_labels else ""
        return prefix + " & ".join(cells) + r" \\"

    text = [r"% Needs \usepackage{booktabs}."]
    parts = _pages(table.sections, lambda line: 1 + int(_width(line.cells[0]) / max(label_room, 1)))
    for number, sections in enumerate(parts):
        label_suffix = f"-{number + 1}" if number else ""
        text += [
            rf"\begin{{{environment}}}[tp]",
            rf"\caption{{{'Continued.' if number else caption}}}",
            rf"\label{{tab:{label}{label_suffix}}}",
            rf"\centering\footnotesize\setlength{{\tabcolsep}}{{{half_gap}pt}}\smallskip",
            rf"\begin{{tabular}}{{@{{}}{label_spec}{cell_spec}@{{}}}}",
            r"\toprule",
            row([escape_latex(name) for name in table.header]),
        ]
        for title, section_lines in sections:
            title_spec = "@{}l"
            if _width(title) > label_width + metrics_width - _CELL_GAP:
                title_width = min(label_width, max(label_room, 0)) + metrics_width - 3 * _CELL_GAP
                title_spec = rf"@{{}}p{{{title_width:.0f}pt}}"
            heading = rf"{{{len(table.header)}}}{{{title_spec}}}{{\emph{{{escape_latex(title)}}}}}"
            text.append(r"\midrule")
            if title:
                text.append(rf"\multicolumn{heading} \\")
            for line in section_lines:
                text.append(row(table.marked(line, _escape_cell, r"\textbf{{{}}}")))
        text += [r"\bottomrule", r"\end{tabular}"]
        if number == len(parts) - 1:
            text += [r"\par\smallskip\raggedright", *notes]
        text += [rf"\end{{{environment}}}"]
    return "\n".join(text) + "\n"


def fits_page(table: ResultTable) -> bool:
    """Return whether the table fits across a page, with its labels wrapped if need be."""
    label_width, *other_widths = _column_widths(table)
    return min(label_width, _MIN_LABEL_WIDTH) + sum(other_widths) <= _PAGE_WIDTH


def figures_latex(figures: Mapping[str, RenderedFigure]) -> str:
    """Return a one-column `figure` environment, with its caption, for each figure's PDF."""
    text = [r"% Needs \usepackage{graphicx}, and the PDF files beside the paper."]
    for stem, figure in figures.items():
        text += [
            r"\begin{figure}[tp]",
            rf"\centering\includegraphics[width=\columnwidth]{{{stem}.pdf}}",
            rf"\caption{{{escape_latex(f'{figure.title}. {figure.caption}')}}}",
            rf"\label{{fig:{stem}}}",
            r"\end{figure}",
        ]
    return "\n".join(text) + "\n"


def _column_widths(table: ResultTable) -> list[float]:
    lines = [line for _, section_lines in table.sections for line in section_lines]
    return [
        _CELL_GAP + max(_width(name), *(_width(line.cells[n], name in line.bold) for line in lines))
        for n, name in enumerate(table.header)
    ]


def _width(text: str, bold: bool = False) -> float:
    """Return an upper estimate of the text's width in points."""
    letter_width = _LETTER_WIDTH * (1.16 if bold else 1)
    return letter_width * sum(map(_relative_width, text))


def _relative_width(letter: str) -> float:
    if letter in _RELATIVE_WIDTHS:
        return _RELATIVE_WIDTHS[letter]
    if letter.isupper():
        return 1.4
    return 1 if letter <= "ÿ" else 8  # beyond Latin-1, it is printed as "(U+XXXX)"


def _pages(sections: Sequence[Section], height: Callable[[Line], int]) -> list[list[Section]]:
    """Split the sections into parts that each fit on a page. `height` counts lines of text."""
    parts: list[list[Section]] = [[]]
    used = 0
    for title, lines in sections:
        for number, line in enumerate(lines):
            needed = sum(map(height, lines)) + 1 if number == 0 else height(line)
            if used and used + needed > _MAX_LINES_PER_PAGE:
                parts.append([])
                used = 0
            if number == 0 or not parts[-1]:
                parts[-1].append((title, []))
                used += 2
            parts[-1][-1][1].append(line)
            used += height(line)
    return parts
