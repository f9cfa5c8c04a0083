"""The table for a paper: one booktabs table that needs no other package."""

import textwrap

from abstain.reports.tables.table import Table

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
    "ß": r"\ss{}",
}
_ACCENTED = "àáâãäåæçèéêëìíîïñòóôõöøùúûüýÿ"


def escape_latex(text: str) -> str:
    """Escape text for plain pdflatex, giving the code point of a letter that it has no font for."""

    def spelt(letter: str) -> str:
        if letter in _SPELT:
            return _SPELT[letter]
        if " " <= letter <= "~" or letter in _ACCENTED + _ACCENTED.upper():
            return letter
        return " " if letter.isspace() else f"(U+{ord(letter):04X})"

    return "".join(map(spelt, text))


def to_latex(table: Table) -> str:
    columns = len(table.header)

    def row(cells: list[str]) -> str:
        return " & ".join(cells) + r" \\"

    body = []
    for title, lines in table.sections:
        body.append(r"\midrule")
        for part in textwrap.wrap(title, 85):
            body.append(row([rf"\multicolumn{{{columns}}}{{l}}{{\emph{{{escape_latex(part)}}}}}"]))
        body += [row(table.marked(line, escape_latex, r"\textbf{{{}}}")) for line in lines]
    caption, *notes = map(escape_latex, table.notes)
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}.",
            r"\begin{table}",
            rf"\caption{{{caption}}}",
            r"\centering\footnotesize\setlength{\tabcolsep}{2.5pt}",
            rf"\begin{{tabular}}{{l{'r' * (columns - 1)}}}",
            r"\toprule",
            row([escape_latex(name) for name in table.header]),
            *body,
            r"\bottomrule",
            r"\end{tabular}",
            r"\par\smallskip\raggedright",
            *notes,
            r"\end{table}",
            "",
        ]
    )
