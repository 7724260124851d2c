"""Figures drawn by matplotlib: a PDF of each, for paper."""

import io
import math
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import matplotlib.figure
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.font_manager import findfont, get_font
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from reports.formats.fitting import wrap
from reports.model.figure import Curve, Figure, HeatMap, Mosaic, Panel, Plot, panel_title, tiled
from reports.model.palette import Style
from reports.text import one_line

FONT = "DejaVu Sans"
STYLE = {
    "font.family": [FONT, "sans-serif"],
    "font.size": 8,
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
# Sizes are in inches. A fixed layout draws twice as fast as one that matplotlib works out.
PAGE_WIDTH, LINE, CHARACTER = 6.5, 0.155, 0.068
MOST_MARKERS, MOST_ANNOTATED = 12, 6


def pdf(figure: Figure) -> bytes:
    """With its legend and caveats, so that it can stand alone."""
    width, height = map(max, zip(*map(_size, figure.panels), strict=True))
    columns = min(len(figure.panels), int(PAGE_WIDTH / width))
    if len(figure.panels) == 4:
        columns = min(columns, 2)
    rows = math.ceil(len(figure.panels) / columns)
    if columns == 1 and len(figure.legend) > MOST_ANNOTATED:  # A crowd gets the whole line.
        width, height = 1.8 * width, 1.6 * height
    titles = [_lines(panel_title(panel), width - 0.2) for panel in figure.panels]
    row_height = height + LINE * max(map(len, titles)) + 0.08

    labels = [_lines(label, columns * width - 0.6) for label in figure.legend]
    longest = max((len(line) for lines in labels for line in lines), default=0)
    across = max(1, min(len(labels), int(columns * width / (CHARACTER * longest + 0.55))))
    tallest_column = sorted(map(len, labels), reverse=True)[: math.ceil(len(labels) / across)]
    legend_height = 1.15 * LINE * sum(tallest_column)
    caveats = _lines("   ".join(f"{m.sign} {m.name}" for m in figure.caveats), columns * width)
    foot = legend_height + LINE * len(caveats) + 0.08

    with _styled():
        canvas = matplotlib.figure.Figure(figsize=(columns * width, rows * row_height + foot))
        inches = canvas.dpi_scale_trans
        for number, (panel, title) in enumerate(zip(figure.panels, titles, strict=True)):
            row, column = divmod(number, columns)
            bottom = foot + (rows - 1 - row) * row_height
            size = (width, height) if isinstance(panel, Plot) else _size(panel)
            axes = _draw(canvas, panel, column * width, bottom, size).get_position()
            middle = (
                (column + 0.5) * width
                if len(title) > 1
                else (axes.x0 + axes.x1) / 2 * columns * width
            )
            top = bottom + size[1]
            canvas.text(middle, top, "\n".join(title), transform=inches, ha="center", va="bottom")
        if labels:
            canvas.legend(
                [Line2D([], [], **_look(style)) for style in figure.legend.values()],
                ["\n".join(lines) for lines in labels],
                loc="upper center",
                bbox_to_anchor=(0.5, foot / canvas.get_figheight()),
                borderaxespad=0,
                ncols=across,
                frameon=False,
            )
        canvas.text(
            0.5, 0.03 / canvas.get_figheight(), "\n".join(caveats), ha="center", va="bottom", size=7
        )
        output = io.BytesIO()
        canvas.savefig(output, format="pdf", metadata={"CreationDate": None})
        return output.getvalue()


def _styled() -> AbstractContextManager[None]:
    """Ours alone, whatever the user's matplotlibrc says."""
    return matplotlib.style.context(["default", STYLE])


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
    return set(get_font(findfont(FONT)).get_charmap())


def _printable(text: str) -> str:
    return "".join(c if ord(c) in _glyphs() else f"[U+{ord(c):04X}]" for c in one_line(text))


def _lines(text: str, inches: float) -> list[str]:
    return wrap(_printable(text), int(inches / CHARACTER)) if text else []


def _size(panel: Panel) -> tuple[float, float]:
    if isinstance(panel, Plot):
        return 3.25, 2.35
    if isinstance(panel, HeatMap):
        return 2.15, 1.85
    columns = len(panel.column_labels)
    width = PAGE_WIDTH if panel.broad else PAGE_WIDTH / 2
    return width, 0.3 + (width - _label_room(panel) - 0.1) * len(panel.pictures) / columns


def _label_room(mosaic: Mosaic) -> float:
    return 0.75 if mosaic.row_labels else 0.1


def _draw(
    canvas: matplotlib.figure.Figure,
    panel: Panel,
    left: float,
    bottom: float,
    size: tuple[float, float],
) -> Axes:
    (across, up), (width, height) = canvas.get_size_inches(), size

    def place(x: float, y: float, width: float, height: float) -> Axes:
        return canvas.add_axes(
            ((left + x) / across, (bottom + y) / up, width / across, height / up)
        )

    if isinstance(panel, Plot):
        axes = place(0.55, 0.43, width - 0.73, height - 0.51)
        _plot(axes, panel)
    elif isinstance(panel, HeatMap):
        axes = place(0.42, 0.42, 1.36, 1.36)
        _heat_map(axes, panel)
    else:
        axes = place(_label_room(panel), 0.25, width - _label_room(panel) - 0.1, height - 0.3)
        _mosaic(axes, panel)
    return axes


def _plot(axes: Axes, plot: Plot) -> None:
    if plot.unbeaten:
        axes.plot(*zip(*plot.unbeaten, strict=True), color="#999999", linewidth=0.8)
    for curve in plot.curves:
        _curve(axes, curve)
    axes.set(xlabel=_printable(plot.x_label), ylabel=_printable(plot.y_label))
    axes.grid(visible=True)
    axes.margins(0.08)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    if plot.x_ticks:
        axes.set_xticks([x for x, _ in plot.x_ticks], [_printable(t) for _, t in plot.x_ticks])
    else:
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=True))
    if plot.least_x_span:
        left, right = axes.get_xlim()
        right = min(right, 100.5)
        axes.set_xlim(min(left, right - plot.least_x_span), right)
    for curve in plot.curves:
        _label_points(axes, curve)
    if plot.from_zero:
        axes.set_ylim(0, min(max(axes.get_ylim()[1], 5), 102))


def _curve(axes: Axes, curve: Curve) -> None:
    colour = curve.style.colour
    if curve.intervals:
        low, high = zip(*curve.intervals, strict=True)
        axes.vlines(curve.x, low, high, color=colour, linewidth=1, alpha=0.55)
    every = math.ceil(len(curve.x) / MOST_MARKERS)
    size = 7 if len(curve.x) == 1 else 4.5
    look = _look(curve.style)
    look |= {"markevery": every, "markersize": size, "clip_on": False}
    look |= {} if curve.markers else {"markevery": 0.15}
    look |= {"linestyle": ":", "marker": ""} if curve.dotted else {}
    axes.plot(curve.x, curve.y, **look)


def _label_points(axes: Axes, curve: Curve) -> None:
    """Points that coincide share a label, which runs towards the middle of the plot."""
    labels: dict[tuple[float, float], list[str]] = {}
    for label, x, y in zip(curve.point_labels, curve.x, curve.y, strict=False):
        if label:
            labels.setdefault((x, y), []).append(_printable(label))
    for (x, y), names in labels.items():
        side, offset = ("right", -5) if x > sum(axes.get_xlim()) / 2 else ("left", 5)
        text = "; ".join(names)
        axes.annotate(text, (x, y), (offset, 2), textcoords="offset points", ha=side, size=6)


def _heat_map(axes: Axes, heat: HeatMap) -> None:
    values = np.array(heat.values)
    rows, columns = values.shape
    edges = np.arange(columns + 1) + 0.5, np.arange(rows + 1) + 0.5
    mesh = axes.pcolormesh(*edges, values, cmap="cividis", vmin=0, vmax=100, edgecolors="face")
    axes.invert_yaxis()
    axes.set(xlabel=_printable(heat.x_label), ylabel=_printable(heat.y_label))
    axes.set_xticks(range(1, columns + 1, math.ceil(columns / 8)))
    axes.set_yticks(range(1, rows + 1, math.ceil(rows / 8)))
    _bare(axes)
    if columns > MOST_ANNOTATED:
        axes.figure.colorbar(mesh, cax=axes.inset_axes((1.04, 0, 0.05, 1))).ax.tick_params(
            labelsize=6, length=0, pad=1.5
        )
        return
    for (row, column), value in np.ndenumerate(values):
        ink = "black" if value > 55 else "white"
        text = f"{value:.{int(columns < 5)}f}"
        axes.text(column + 1, row + 1, text, ha="center", va="center", color=ink, size=7.5)


def _mosaic(axes: Axes, mosaic: Mosaic) -> None:
    _, height, width = mosaic.pictures[0][0].shape
    zoom = max(1, 96 // max(height, width))  # Enlarged here, since viewers blur small images.
    sheet = tiled(mosaic.pictures, zoom, gap=3)
    extent = (-0.5, len(mosaic.column_labels) - 0.5, len(mosaic.pictures) - 0.5, -0.5)
    axes.imshow(sheet, extent=extent, aspect=height / width, interpolation="none")
    axes.set_xticks(*_ticks(mosaic.column_labels), size=6.5)
    axes.set_yticks(*_ticks(mosaic.row_labels), size=6.5)
    _bare(axes)


def _ticks(labels: Sequence[str]) -> tuple[range, list[str]]:
    return range(len(labels)), ["\n".join(_lines(label, 0.85)) for label in labels]


def _bare(axes: Axes) -> None:
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)
