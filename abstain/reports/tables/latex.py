"""LaTeX for a paper in two columns: booktabs tables that need no other package, and figures."""

from collections.abc import Callable, Mapping, Sequence

from abstain.reports.figures.layout import RenderedFigure
from abstain.reports.tables.table import Line, Section, Table
from abstain.runtime.errors import warn

_SPELT = {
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
    "–": "--",
    "ß": r"\ss{}",
}
_ACCENTED = "àáâãäåæçèéêëìíîïñòóôõöøùúûüýÿ"
# In points: the narrowest usual column and text block, a letter of \footnotesize, and a cell's gap.
_COLUMN, _PAGE, _LETTER, _GAP = 228, 465, 4.3, 6
_NARROW = dict.fromkeys(" .,:;il()[]-†", 0.62) | dict.fromkeys("±@%=mwMW", 1.6)
_SHORTEST_LABEL, _MOST_LINES = 70, 44


def escape_latex(text: str) -> str:
    """Escape text for plain pdflatex, giving the code point of a letter that it has no font for."""

    def spelt(letter: str) -> str:
        if letter in _SPELT:
            return _SPELT[letter]
        if " " <= letter <= "~" or letter in _ACCENTED + _ACCENTED.upper():
            return letter
        return " " if letter.isspace() else f"(U+{ord(letter):04X})"

    return "".join(map(spelt, text))


def to_latex(table: Table, label: str = "results") -> str:
    """Return one table, in a column if it fits and else across both. A long one comes in parts."""
    lines = [line for _, own in table.sections for line in own]
    first, *others = (
        _GAP + max(_width(name), *(_width(x.cells[n], name in x.bold) for x in lines))
        for n, name in enumerate(table.header)
    )
    fits = first + sum(others) <= _COLUMN
    room = (_COLUMN if fits else _PAGE) - sum(others)
    if room < min(first, _SHORTEST_LABEL):
        warn("table.tex is wider than a page. Choose fewer --columns.")
    wrapped = first > room
    left = f"p{{{max(room, _SHORTEST_LABEL) - _GAP:.0f}pt}}" if wrapped else "l"
    kind, (caption, *notes) = "table" if fits else "table*", map(escape_latex, table.notes)

    def row(cells: list[str]) -> str:
        return r"\raggedright " * wrapped + " & ".join(cells) + r" \\"

    text = [r"% Needs \usepackage{booktabs}."]
    parts = _pages(table.sections, lambda line: 1 + int(_width(line.cells[0]) / max(room, 1)))
    for number, sections in enumerate(parts):
        text += [
            rf"\begin{{{kind}}}[tp]",
            rf"\caption{{{'Continued.' if number else caption}}}",
            rf"\label{{tab:{label}{f'-{number + 1}' if number else ''}}}",
            r"\centering\footnotesize\setlength{\tabcolsep}{3pt}\smallskip",
            rf"\begin{{tabular}}{{@{{}}{left}{'r' * len(others)}@{{}}}}",
            r"\toprule",
            row([escape_latex(name) for name in table.header]),
        ]
        for title, own in sections:
            across = rf"@{{}}p{{{min(first, max(room, 0)) + sum(others) - 3 * _GAP:.0f}pt}}"
            across = across if _width(title) > first + sum(others) - _GAP else "@{}l"
            heading = rf"{{{len(table.header)}}}{{{across}}}{{\emph{{{escape_latex(title)}}}}}"
            text += [r"\midrule", rf"\multicolumn{heading} \\"]
            text += [row(table.marked(line, escape_latex, r"\textbf{{{}}}")) for line in own]
        text += [r"\bottomrule", r"\end{tabular}"]
        text += [r"\par\smallskip\raggedright", *notes] * (number == len(parts) - 1)
        text += [rf"\end{{{kind}}}"]
    return "\n".join(text) + "\n"


def figures_latex(figures: Mapping[str, RenderedFigure]) -> str:
    """Return a figure of a column's width for each PDF, with its caption."""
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


def _width(text: str, bold: bool = False) -> float:
    """Estimate, from above, the points that a cell takes."""
    spelt = (1.4 if x.isupper() else 1 if x <= "ÿ" else 8 for x in text)
    size = _LETTER * (1.16 if bold else 1)
    return size * sum(_NARROW.get(x, usual) for x, usual in zip(text, spelt, strict=True))


def _pages(sections: Sequence[Section], height: Callable[[Line], int]) -> list[list[Section]]:
    """Share the sections out so that no part is taller than a page."""
    parts: list[list[Section]] = [[]]
    used = 0
    for title, lines in sections:
        for number, line in enumerate(lines):
            coming = sum(map(height, lines)) + 1 if number == 0 else height(line)
            if used and used + coming > _MOST_LINES:
                parts, used = [*parts, []], 0
            if number == 0 or not parts[-1]:
                parts[-1].append((title, []))
                used += 2
            parts[-1][-1][1].append(line)
            used += height(line)
    return parts
