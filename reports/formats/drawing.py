"""Figures drawn by matplotlib: a PDF of each, for paper."""

import io
import math
from collections.abc import Sequence
from functools import cache
from string import ascii_lowercase
from typing import Any

import matplotlib.figure
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.textpath import text_to_path
from matplotlib.ticker import MaxNLocator

from reports.formats.fitting import wrap
from reports.formats.labels import LabelPlacer, Points, along
from reports.model.figure import Curve, Figure, HeatMap, Mosaic, Panel, Plot, tiled
from reports.model.palette import Style
from reports.text import one_line

FONTS = ["STIXGeneral", "DejaVu Sans"]  # The first is like Times. Both come with matplotlib.
SIZE, SMALL = 9, 8
STYLE = {
    "font.family": FONTS,
    "font.size": SIZE,
    "xtick.labelsize": SMALL,
    "ytick.labelsize": SMALL,
    "axes.labelpad": 2,
    "text.parse_math": False,  # Labels are users' text.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e4e4e4",
    "grid.linewidth": 0.6,
    "lines.linewidth": 1.3,
    "lines.markersize": 5,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
}
# In inches: a column of a two-column paper, and the line of a one-column paper, so that neither
# shrinks the type. A fixed layout draws twice as fast as one that matplotlib works out.
COLUMN_WIDTH, PAGE_WIDTH, LINE, CHARACTER = 3.15, 5.5, 0.135, 0.056
MOST_MARKERS, MOST_ANNOTATED, LABEL_CHARACTERS = 12, 6, 20


def pdf(figure: Figure, keywords: str = "") -> bytes:
    """It has no title. Its caption is in its LaTeX file, and in the PDF's properties."""
    count = len(figure.panels)
    columns = min(count, 4 if figure.has_small_panels else 2)
    if any(isinstance(panel, Mosaic) and panel.broad for panel in figure.panels):
        columns = 1
    width = (PAGE_WIDTH if figure.spans_page else COLUMN_WIDTH) / columns
    width = min(width, COLUMN_WIDTH / 2) if figure.has_small_panels else width
    height, rows = max(_height(panel, width) for panel in figure.panels), math.ceil(count / columns)
    names = [_lines(_panel_name(figure, number), width - 0.2) for number in range(count)]
    row_height = height + LINE * max(map(len, names)) + 0.05

    with matplotlib.style.context(["default", STYLE]):  # Whatever the user's matplotlibrc says.
        size = columns * width, rows * row_height
        canvas = matplotlib.figure.Figure(figsize=size, dpi=72)  # A pixel is then a point.
        for number, (panel, name) in enumerate(zip(figure.panels, names, strict=True)):
            row, column = divmod(number, columns)
            left, own = column * width, _height(panel, width)
            top = (rows - 1 - row) * row_height + height
            _draw(canvas, panel, left, top - own, (width, own))
            x, side = (left + 0.05, "left") if figure.has_letters else (left + width / 2, "center")
            x += 0.12 * figure.has_small_panels  # Over the axes, which their labels push right.
            at = x / size[0], top / size[1]
            canvas.text(*at, "\n".join(name), ha=side, va="bottom", size=SMALL, linespacing=1)
        output = io.BytesIO()
        metadata = {"CreationDate": None, "Subject": figure.paper_caption, "Keywords": keywords}
        canvas.savefig(output, format="pdf", metadata=metadata, dpi=300)
        return output.getvalue()


def _panel_name(figure: Figure, number: int) -> str:
    panel = figure.panels[number]
    if isinstance(panel, Plot):
        return f"({ascii_lowercase[number]})" if figure.has_letters else panel.title * panel.small
    return panel.title + "".join(footnote.sign for footnote in panel.footnotes)


def _look(style: Style) -> dict[str, Any]:
    return {
        "color": style.colour,
        "marker": style.marker,
        "markerfacecolor": "white" if style.hollow else style.colour,
        "markeredgewidth": 1 if style.hollow else 0.4,
        "linestyle": "--" if style.hollow else "-",
    }


@cache
def _glyphs() -> set[int]:
    return {code for font in FONTS for code in get_font(findfont(font)).get_charmap()}


def _printable(text: str) -> str:
    return "".join(c if ord(c) in _glyphs() else f"[U+{ord(c):04X}]" for c in one_line(text))


def _lines(text: str, inches: float) -> list[str]:
    return wrap(_printable(text), int(inches / CHARACTER)) if text else []


def _height(panel: Panel, width: float) -> float:
    if isinstance(panel, Plot) and panel.small:
        return 1.15
    if isinstance(panel, Plot):
        is_full = panel.is_crowded or (panel.is_scatter and len(panel.curves) > MOST_ANNOTATED)
        return 2.8 if is_full else 1.9
    if isinstance(panel, HeatMap):
        return width - 0.15
    return 0.33 + (width - _label_room(panel) - 0.1) * len(panel.pictures) / len(
        panel.column_labels
    )


def _label_room(mosaic: Mosaic) -> float:
    return 0.75 if mosaic.row_labels else 0.1


def _draw(
    canvas: matplotlib.figure.Figure,
    panel: Panel,
    left: float,
    bottom: float,
    size: tuple[float, float],
) -> None:
    (across, up), (width, height) = canvas.get_size_inches(), size

    def place(x: float, y: float, width: float, height: float) -> Axes:
        return canvas.add_axes(
            ((left + x) / across, (bottom + y) / up, width / across, height / up)
        )

    if isinstance(panel, Plot):
        # The names of lines stand to the right of their ends.
        longest = max(_label_size(_name(curve))[0] for curve in panel.curves)
        margin = 0.1 if panel.is_scatter or panel.small else min(longest / 72 + 0.1, 0.28 * width)
        axes = place(0.45, 0.37, width - 0.45 - margin, height - 0.42)
        _plot(axes, panel)
        if not panel.small:
            _label(axes, panel, right=72 * (left + width) - 1)
    elif isinstance(panel, HeatMap):
        # A large map has longer numbers on its left, and a colour bar on its right.
        before, after = (0.41, 0.26) if len(panel.values) > MOST_ANNOTATED else (0.33, 0.18)
        side = width - before - after
        _heat_map(place(before, width - 0.18 - side, side, side), panel)
    else:
        axes = place(_label_room(panel), 0.3, width - _label_room(panel) - 0.1, height - 0.33)
        _mosaic(axes, panel)


def _plot(axes: Axes, plot: Plot) -> None:
    if len(plot.unbeaten) > 1:
        axes.plot(*zip(*plot.unbeaten, strict=True), color="#666666", linewidth=0.6, dashes=(4, 3))
    for other in plot.context:
        values = [*other.y, *(end for interval in other.intervals for end in interval)]
        axes.update_datalim([(x, y) for x in other.x for y in values])
    for curve in plot.curves:
        _curve(axes, curve)
    axes.set(xlabel=_printable(plot.x_label), ylabel=_printable(plot.y_label))
    axes.grid(visible=True)
    axes.margins(0.08)
    axes.yaxis.set_major_locator(MaxNLocator(3 if plot.small else 5, steps=[1, 2, 5, 10]))
    if plot.x_ticks:
        axes.set_xticks([x for x, _ in plot.x_ticks], [_printable(t) for _, t in plot.x_ticks])
    else:
        axes.xaxis.set_major_locator(
            MaxNLocator(3 if plot.small else 5, steps=[1, 2, 5, 10], integer=True)
        )
    if plot.least_x_span:
        left, right = axes.get_xlim()
        right = min(right, 100.5)
        axes.set_xlim(min(left, right - plot.least_x_span), right)
    if plot.from_zero:
        axes.set_ylim(0, min(max(axes.get_ylim()[1], 5), 102))


def _curve(axes: Axes, curve: Curve) -> None:
    colour = curve.style.colour
    if curve.intervals:
        low, high = zip(*curve.intervals, strict=True)
        axes.vlines(curve.x, low, high, color=colour, linewidth=0.4)
    every = math.ceil(len(curve.x) / MOST_MARKERS)
    size = 5 if len(curve.x) == 1 else 3.5
    look = _look(curve.style)
    look |= {"markevery": every, "markersize": size, "clip_on": False}
    look |= {} if curve.markers else {"marker": ""}
    look |= {"linestyle": ":", "marker": ""} if curve.dotted else {}
    axes.plot(curve.x, curve.y, **look)


def _label(axes: Axes, plot: Plot, right: float) -> None:
    """Name every curve at its end. Then label the points that have room."""
    to_page = axes.transData.transform
    axes.autoscale_view()
    drawn = [to_page(np.column_stack([curve.x, curve.y])) for curve in plot.curves]
    bars = [
        to_page([(x, low), (x, high)])
        for curve in plot.curves
        for x, (low, high) in zip(curve.x, curve.intervals, strict=False)
    ]
    left, bottom, _, top = axes.bbox.extents
    lines = np.vstack([along(each) for each in (*drawn, *bars)])
    placer = LabelPlacer((left + 1, bottom + 1, right, top + 3), lines, not plot.is_scatter)
    for x, y in np.vstack([each if len(each) <= MOST_MARKERS else each[-1:] for each in drawn]):
        placer.reserve(x, y, 3.3)

    def write(lines: Sequence[str], point: Points, curve: Curve, *, optional: bool) -> None:
        if not np.isfinite(point).all():
            return
        if not (place := placer.place(point, *_label_size(lines), optional=optional)):
            return
        to_data, ink = axes.transData.inverted().transform, np.array(to_rgb(curve.style.colour))
        if place.leader_end:
            line = to_data(np.array([point, place.leader_end])).T
            axes.plot(*line, color=ink, linewidth=0.5, clip_on=False, scalex=False, scaley=False)
        backing = {"facecolor": "white", "linewidth": 0, "pad": 0, "alpha": 0.8}
        x, y = to_data(place.middle)
        label = axes.text(x, y, "\n".join(lines), color=0.8 * ink, bbox=backing, size=SMALL)
        label.set(ha="center", va="center", ma="left", linespacing=0.95)

    ends = np.array([each[-1] for each in drawn])
    crowds = (np.abs(ends[:, None] - ends).max(axis=2) < 25).sum(axis=1)
    for at in np.argsort(-crowds, kind="stable"):  # The most crowded choose first.
        write(_name(plot.curves[at]), ends[at], plot.curves[at], optional=False)
    for curve, points in zip(plot.curves, drawn, strict=True):
        for label, point in zip(curve.point_labels, points, strict=False):
            if label:
                write(wrap(_printable(label), LABEL_CHARACTERS), point, curve, optional=True)


def _name(curve: Curve) -> list[str]:
    signs = "".join(dict.fromkeys(footnote.sign for footnote in curve.footnotes))
    return wrap(_printable(curve.label + signs), LABEL_CHARACTERS)


def _label_size(lines: Sequence[str]) -> tuple[float, float]:
    font = FontProperties(family=FONTS, size=SMALL)
    widths = [text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines]
    return max(widths) + 1, (SMALL + 0.5) * len(lines)


def _heat_map(axes: Axes, heat: HeatMap) -> None:
    values = np.array(heat.values)
    rows, columns = values.shape
    edges = np.arange(columns + 1) + 0.5, np.arange(rows + 1) + 0.5
    mesh = axes.pcolormesh(*edges, values, cmap="cividis", vmin=0, vmax=100, edgecolors="face")
    axes.invert_yaxis()
    axes.set_xlabel(_printable(heat.x_label), size=SMALL)
    axes.set_ylabel(_printable(heat.y_label), size=SMALL)
    numbered = [(place, str(place + 1)) for place in range(0, rows, math.ceil(rows / 8))]
    for axis, ticks in (
        (axes.xaxis, heat.x_ticks or numbered),
        (axes.yaxis, heat.y_ticks or numbered),
    ):
        axis.set_ticks([place + 1 for place, _ in ticks], [label for _, label in ticks])
    _bare(axes)
    if columns > MOST_ANNOTATED:
        axes.figure.colorbar(mesh, cax=axes.inset_axes((1.04, 0, 0.05, 1))).ax.tick_params(
            labelsize=7, length=0, pad=1.5
        )
        return
    for (row, column), value in np.ndenumerate(values):
        ink = "black" if value > 55 else "white"
        text = f"{value:.{int(columns < 4)}f}"
        axes.text(column + 1, row + 1, text, ha="center", va="center", color=ink, size=SMALL)


def _mosaic(axes: Axes, mosaic: Mosaic) -> None:
    _, height, width = mosaic.pictures[0][0].shape
    zoom = max(1, 96 // max(height, width))  # Enlarged here, since viewers blur small images.
    sheet = tiled(mosaic.pictures, zoom, gap=3)
    extent = (-0.5, len(mosaic.column_labels) - 0.5, len(mosaic.pictures) - 0.5, -0.5)
    axes.imshow(sheet, extent=extent, aspect=height / width, interpolation="none")
    axes.set_xticks(*_ticks(mosaic.column_labels), size=7)
    axes.set_yticks(*_ticks(mosaic.row_labels), size=7)
    _bare(axes)


def _ticks(labels: Sequence[str]) -> tuple[range, list[str]]:
    return range(len(labels)), ["\n".join(_lines(label, 0.7)) for label in labels]


def _bare(axes: Axes) -> None:
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0, pad=2)
