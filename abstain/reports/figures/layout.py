"""What all figures share: the style, the layout and the caption."""

import io
import logging
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib.style
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from abstain.reports import notes
from abstain.reports.rows import Row
from abstain.runtime.errors import warn

# Okabe and Ito's palette, which the colour-blind can tell apart. Markers and dashes differ too.
BLUE, VERMILION, GREEN, GREY = "#0072B2", "#D55E00", "#009E73", "#777777"
_COLOURS = (BLUE, VERMILION, GREEN, "#CC79A7", "#E69F00", "#56B4E9", "#000000", GREY)
_MARKERS, _DASHES = "osD^vPX*", ("-", "--", "-.", ":")
MOST = len(_COLOURS)
AXES = {
    "abstention_loss": "L0-1-c, %",
    "misclassification_error": "error among answers, %",
    "rejection_ratio": "rejection ratio, %",
}
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a user's $ is a dollar
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#E6E6E6",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse the default
}
# For the scripts that matplotlib's own font lacks, on Linux, macOS and Windows.
_FALLBACKS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Source Han Sans SC", "WenQuanYi Micro Hei"),
    *("WenQuanYi Zen Hei", "Droid Sans Fallback", "Noto Sans Devanagari", "Noto Sans Thai"),
    *("Arial Unicode MS", "PingFang SC", "Hiragino Sans GB", "Apple SD Gothic Neo"),
    *("Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI"),
)
_WIDTH, _LINE = 9.0, 0.15  # inches


@dataclass(frozen=True)
class Caption:
    """A line under the title, the paragraphs at the foot, and what a paper says instead."""

    above: str
    below: Sequence[str]
    in_print: str = ""


@dataclass(frozen=True)
class Printed:
    """A figure as a paper takes it, and the numbers behind it."""

    pdf: bytes
    csv: str


@dataclass(frozen=True)
class RenderedFigure:
    """`png` is for a screen, and has its title and caption drawn in."""

    title: str
    caption: str
    png: bytes
    pdf: bytes
    csv: str | None


def axis_names(row: Row) -> dict[str, str]:
    """Return what an axis calls each metric, with the cost in this row's unit."""
    return AXES if row.costs.is_plain else AXES | {"abstention_loss": row.costs.heading}


def line_style(number: int) -> dict[str, Any]:
    return {"color": _COLOURS[number], "marker": _MARKERS[number], "linestyle": _DASHES[number % 4]}


def logarithmic(panel: Axes) -> None:
    """Make both axes logarithmic, with plain labels, as the style turns formulas off."""
    panel.set(xscale="log", yscale="log")
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")


def wrap_label(label: str, width: int = 60) -> str:
    return textwrap.fill(label, width)


@cache
def _add_new_fonts() -> None:
    """Tell matplotlib of the fonts that were installed after it had made its list."""
    listed = {Path(font.fname).resolve() for font in font_manager.fontManager.ttflist}
    for path in {Path(each).resolve() for each in font_manager.findSystemFonts()} - listed:
        with suppress(OSError, RuntimeError):  # such as a font of bitmaps
            font_manager.fontManager.addfont(path)


def _font_families() -> list[str]:
    _add_new_fonts()
    installed = set(font_manager.get_font_names())
    # It says so in a log whenever one of these has no bold.
    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)
    return ["DejaVu Sans", *(name for name in _FALLBACKS if name in installed)]


@contextmanager
def figure_style() -> Iterator[None]:
    with (
        matplotlib.style.context(["default", _STYLE | {"font.family": _font_families()}]),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        yield
    if any("Glyph" in str(each.message) for each in caught):
        warn(
            "no installed font has all the letters of your names, so figures show boxes. Install "
            "one such as Noto Sans CJK."
        )


class FigureLayout:
    """Panels, legend and caption placed in inches, which is quicker than a layout engine."""

    def __init__(
        self,
        title: str,
        caption: Caption,
        shape: tuple[int, int],
        height: float,
        legend: Sequence[str],
    ) -> None:
        """`height` is that of one panel with its labels. Room is kept for the `legend`."""
        above = textwrap.wrap(caption.above, 125)
        below = [line for paragraph in caption.below for line in textwrap.wrap(paragraph, 145)]
        self._caption = caption.in_print
        self._legend = [wrap_label(label, 110) for label in legend]
        fitting = max(1, 110 // (max(map(len, legend)) + 8))
        self._columns = math.ceil(len(legend) / math.ceil(len(legend) / fitting))
        legend_lines = -(-sum(each.count("\n") + 1 for each in self._legend) // self._columns)

        self._footer = 0.12 + _LINE * len(below)
        top, bottom = 0.7 + _LINE * len(above), self._footer + 0.55 + 0.22 * legend_lines
        total = top + bottom + height * shape[0] - 0.55
        self.title, self.figure = title, Figure(figsize=(_WIDTH, total))
        margins = {"left": 0.075, "right": 0.985, "top": 1 - top / total, "bottom": bottom / total}
        spaces = {"wspace": 0.27, "hspace": 0.55 / (height - 0.55)}
        self.axes = self.figure.subplots(*shape, squeeze=False, gridspec_kw=margins | spaces)
        self.figure.text(0.015, 1 - 0.1 / total, title, va="top", size=11, weight="bold")
        self.figure.text(0.015, 1 - 0.33 / total, "\n".join(above), va="top")
        self.figure.text(
            0.015, 0.08 / total, "\n".join(below), va="bottom", size=8, color="#444444"
        )

    def picture(self, handles: Sequence[Any], printed: Printed | None = None) -> RenderedFigure:
        self.figure.legend(
            handles,
            self._legend,
            loc="lower center",
            bbox_to_anchor=(0.5, self._footer / self.figure.get_figheight()),
            ncols=self._columns,
            handlelength=3,
        )
        png, pdf = io.BytesIO(), io.BytesIO()
        self.figure.savefig(png, format="png", dpi=130)
        if not printed:
            self.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        files = (printed.pdf, printed.csv) if printed else (pdf.getvalue(), None)
        return RenderedFigure(self.title, self._caption, png.getvalue(), *files)


def make_caption(rows: Sequence[Row], remark: str, in_print: str | None = None) -> Caption:
    below = [" ".join([remark, *notes.remarks(rows)])]
    if departures := notes.departures(rows, notes.first_sentence):
        below.append(" ".join(["Departures from the paper:", *departures]))
    training = f"{notes.seeds(rows)}; {notes.budgets(rows, compared=False)}."
    printed = " ".join([in_print or remark, training, *notes.remarks(rows)])
    return Caption(f"{notes.seeds(rows)}; {notes.budgets(rows)}", below, printed)
