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

# Okabe and Ito's colour-blind-safe palette. Lines also differ in their markers and dashes.
BLUE = "#0072B2"
VERMILION = "#D55E00"
GREEN = "#009E73"
GREY = "#777777"
_COLOURS = (BLUE, VERMILION, GREEN, "#CC79A7", "#E69F00", "#56B4E9", "#000000", GREY)
_MARKERS = "osD^vPX*"
_DASHES = ("-", "--", "-.", ":")
BAND_OPACITY = 0.12
MOST = len(_COLOURS)  # the maximum number of lines in a figure
AXES = {
    "abstention_loss": "L0-1-c, %",
    "misclassification_error": "error among answers, %",
    "rejection_ratio": "rejection ratio, %",
}
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a user's text does not start a formula
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#E6E6E6",
    "legend.frameon": False,
    "pdf.fonttype": 42,  # TrueType, since publishers reject the default Type 3 fonts
}
# Fonts on Linux, macOS and Windows for the writing systems that matplotlib's default font lacks.
_FALLBACKS = (
    *("Noto Sans CJK SC", "Noto Sans CJK JP", "Source Han Sans SC", "WenQuanYi Micro Hei"),
    *("WenQuanYi Zen Hei", "Droid Sans Fallback", "Noto Sans Devanagari", "Noto Sans Thai"),
    *("Arial Unicode MS", "PingFang SC", "Hiragino Sans GB", "Apple SD Gothic Neo"),
    *("Microsoft YaHei", "Yu Gothic", "Malgun Gothic", "Nirmala UI"),
)
_WIDTH = 9.0  # inches
_LINE_HEIGHT = 0.15  # inches
_EDGE = 0.005  # the least space left of an axis label, as a share of the figure's width


@dataclass(frozen=True)
class Caption:
    """The text around a figure.

    On screen, `above` goes under the title and the paragraphs of `below` go at the foot. In a
    paper, `in_print` is the caption instead.
    """

    above: str
    below: Sequence[str]
    in_print: str = ""


@dataclass(frozen=True)
class Printed:
    """The version of a figure for a paper: a PDF, and a CSV of the plotted numbers."""

    pdf: bytes
    csv: str


@dataclass(frozen=True)
class RenderedFigure:
    """A finished figure. The `png` is for a screen, and includes the title and the caption."""

    title: str
    caption: str
    png: bytes
    pdf: bytes
    csv: str | None


def axis_names(row: Row) -> dict[str, str]:
    """Return the axis label of each metric, with the cost in this row's unit."""
    return AXES if row.costs.is_plain else AXES | {"abstention_loss": row.costs.heading}


def line_style(number: int) -> dict[str, Any]:
    return {"color": _COLOURS[number], "marker": _MARKERS[number], "linestyle": _DASHES[number % 4]}


def logarithmic(panel: Axes) -> None:
    """Make both axes logarithmic. Tick labels are plain numbers, as the style disables mathtext."""
    panel.set(xscale="log", yscale="log")
    for axis in (panel.xaxis, panel.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter("")


def wrap_label(label: str, width: int = 60) -> str:
    return textwrap.fill(label, width)


@cache
def _add_new_fonts() -> None:
    """Register the fonts that were installed after matplotlib built its font cache."""
    listed = {Path(font.fname).resolve() for font in font_manager.fontManager.ttflist}
    for path in {Path(file).resolve() for file in font_manager.findSystemFonts()} - listed:
        with suppress(OSError, RuntimeError):  # a bitmap font, for example, cannot be loaded
            font_manager.fontManager.addfont(path)


def _font_families() -> list[str]:
    _add_new_fonts()
    installed = set(font_manager.get_font_names())
    # Otherwise matplotlib logs a warning whenever one of these fonts has no bold weight.
    logging.getLogger("matplotlib.font_manager").setLevel(logging.ERROR)
    return ["DejaVu Sans", *(name for name in _FALLBACKS if name in installed)]


@contextmanager
def figure_style() -> Iterator[None]:
    """Apply the reports' matplotlib style, and warn once if the fonts lack a character."""
    with (
        matplotlib.style.context(["default", _STYLE | {"font.family": _font_families()}]),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        yield
    if any("Glyph" in str(warning.message) for warning in caught):
        warn(
            "no installed font has all the letters of your names, so figures show boxes. Install "
            "one such as Noto Sans CJK."
        )


class FigureLayout:
    """A figure whose panels, legend and caption are at fixed positions, computed in inches.

    This is faster than using one of matplotlib's layout engines.
    """

    def __init__(
        self,
        title: str,
        caption: Caption,
        shape: tuple[int, int],
        height: float,
        legend: Sequence[str],
    ) -> None:
        """Create a grid of panels of this `shape`, and leave room for the `legend` labels.

        `height` is the height in inches of one panel with its labels.
        """
        above = textwrap.wrap(caption.above, 125)
        below = [line for paragraph in caption.below for line in textwrap.wrap(paragraph, 145)]
        self._caption = caption.in_print
        self._legend = [wrap_label(label, 110) for label in legend]
        max_columns = max(1, 110 // (max(map(len, legend)) + 8))
        self._columns = math.ceil(len(legend) / math.ceil(len(legend) / max_columns))
        legend_lines = -(-sum(label.count("\n") + 1 for label in self._legend) // self._columns)

        self._footer = 0.12 + _LINE_HEIGHT * len(below)
        top = 0.7 + _LINE_HEIGHT * len(above)
        bottom = self._footer + 0.55 + 0.22 * legend_lines
        total = top + bottom + height * shape[0] - 0.55
        self.title = title
        self.figure = Figure(figsize=(_WIDTH, total))
        margins = {"left": 0.075, "right": 0.985, "top": 1 - top / total, "bottom": bottom / total}
        spaces = {"wspace": 0.27, "hspace": 0.55 / (height - 0.55)}
        self.figure.subplots_adjust(**margins, **spaces)
        self.axes = self.figure.subplots(*shape, squeeze=False)
        self.figure.text(0.015, 1 - 0.1 / total, title, va="top", size=11, weight="bold")
        self.figure.text(0.015, 1 - 0.33 / total, "\n".join(above), va="top")
        self.figure.text(
            0.015, 0.08 / total, "\n".join(below), va="bottom", size=8, color="#444444"
        )

    def picture(self, handles: Sequence[Any], printed: Printed | None = None) -> RenderedFigure:
        """Add the legend and render the figure. `printed`, if given, supplies the PDF and CSV."""
        self._make_room_for_y_labels()
        self.figure.legend(
            handles,
            self._legend,
            loc="lower center",
            bbox_to_anchor=(0.5, self._footer / self.figure.get_figheight()),
            ncols=self._columns,
            handlelength=3,
        )
        png = io.BytesIO()
        pdf = io.BytesIO()
        self.figure.savefig(png, format="png", dpi=130)
        if not printed:
            self.figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
        files = (printed.pdf, printed.csv) if printed else (pdf.getvalue(), None)
        return RenderedFigure(self.title, self._caption, png.getvalue(), *files)

    def _make_room_for_y_labels(self) -> None:
        """Widen the left margin if long tick labels have pushed an axis label off the figure."""
        boxes = [panel.yaxis.get_tightbbox() for panel in self.axes[:, 0]]
        leftmost = min((box.x0 / self.figure.bbox.width for box in boxes if box), default=_EDGE)
        shortfall = max(0.0, _EDGE - leftmost)
        self.figure.subplots_adjust(left=self.figure.subplotpars.left + shortfall)


def make_caption(rows: Sequence[Row], remark: str, in_print: str | None = None) -> Caption:
    remarks = [*notes.on_search(rows), *notes.remarks(rows)]
    below = [" ".join([remark, *remarks])]
    departures = notes.departures(rows, notes.first_sentence)
    if departures and rows[0].cites_paper:
        below.append(" ".join(["Departures from the paper:", *departures]))
    elif departures:
        below.append(" ".join(notes.brief_departures(rows)))
    training = f"{notes.seeds(rows)}; {notes.budgets(rows, compared=False)}."
    printed = " ".join([in_print or remark, training, *remarks])
    return Caption(f"{notes.seeds(rows)}; {notes.budgets(rows)}", below, printed)
