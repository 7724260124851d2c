"""Figures as plain data, which the page draws for the screen and matplotlib for paper."""

import io
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from string import ascii_lowercase

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from reports.model.palette import Style
from reports.model.table import ALWAYS, About, Evidence, Footnote, note_lines, with_caveats

MOST_LINES, MOST_POINTS = (6, 3), (18, 6)
"""How many series one panel names; then how many variants, which lie close together."""
SPLIT_NOTE = "So that each can be named, the models are spread over several panels."
SHEET_SMALL_PANELS, SHEET_PANELS, MOST_SHEETS = 12, 6, 4

Picture = NDArray[np.floating]
"""C×H×W in [0, 1], with one channel or three."""


@dataclass(frozen=True)
class Curve:
    label: str
    style: Style
    x: Sequence[float]
    y: Sequence[float]
    intervals: Sequence[tuple[float, float]] = ()
    """Around each y."""
    point_labels: Sequence[str] = ()
    footnotes: tuple[Footnote, ...] = ()
    about: About = ALWAYS
    evidence: Sequence[Evidence | None] = ()
    """For each y, or one for the whole curve."""
    budgets: Sequence[str] = ()
    """For each point, the ε by which the page's filter keeps it; empty for one that stays."""
    markers: bool = True
    dotted: bool = False
    """A second curve of the same series, which the figure's notes explain."""
    unbeaten: bool = False
    """A single point that no other of the whole plot beats on both axes. A line joins those."""


@dataclass(frozen=True)
class Plot:
    title: str
    x_label: str
    y_label: str
    curves: Sequence[Curve]
    x_ticks: Sequence[tuple[float, str]] = ()
    from_zero: bool = False
    least_x_span: float = 0
    """Keeps a small difference from filling the axis, by extending it to the left.
    With it, x is a percentage, and the axis ends at about 100."""
    about: About = ALWAYS
    small: bool = False
    """One of many, each with one curve, which its title names."""
    context: Sequence[Curve] = ()
    """Set by `small_multiples`: the curves of all the panels that share these axes."""

    @property
    def is_scatter(self) -> bool:
        return all(len(curve.x) == 1 for curve in self.curves)

    @property
    def is_crowded(self) -> bool:
        """Whether several lines have labels on their points too."""
        return sum(len(curve.point_labels) for curve in self.curves) > 8

    @property
    def unbeaten(self) -> list[tuple[float, float]]:
        """From right to left."""
        return sorted({(c.x[0], c.y[0]) for c in self.curves if c.unbeaten}, reverse=True)


@dataclass(frozen=True)
class HeatMap:
    title: str
    x_label: str
    y_label: str
    values: Sequence[Sequence[float]]
    """In percent; every heat map has the same scale."""
    footnotes: tuple[Footnote, ...] = ()
    about: About = ALWAYS
    evidence: Evidence | None = None
    x_ticks: Sequence[tuple[int, str]] = ()
    y_ticks: Sequence[tuple[int, str]] = ()
    """Labels for some columns and rows, counted from 0. Without them, all are numbered from 1."""


@dataclass(frozen=True)
class Mosaic:
    title: str
    pictures: Sequence[Sequence[Picture]]
    """By row, all of one height and width."""
    column_labels: Sequence[str]
    row_labels: Sequence[str] = ()
    footnotes: tuple[Footnote, ...] = ()
    about: About = ALWAYS

    @property
    def broad(self) -> bool:
        """Whether it takes a line of its own."""
        return len(self.column_labels) > 4


Panel = Plot | HeatMap | Mosaic


@dataclass(frozen=True)
class Figure:
    """Panels of one kind. Every curve is named where it is drawn, so there is no legend."""

    name: str
    """The stem of its PDF, and its label in LaTeX."""
    caption: str
    panels: Sequence[Panel]
    notes: Sequence[str] = ()
    footnotes: tuple[Footnote, ...] = ()
    """Caveats that hold for every panel."""
    about: About = ALWAYS

    @property
    def title(self) -> str:
        return with_caveats(self.caption, self.footnotes)

    @property
    def curves(self) -> list[Curve]:
        return [curve for panel in self.panels if isinstance(panel, Plot) for curve in panel.curves]

    @property
    def has_small_panels(self) -> bool:
        """Whether four fit across a page, each under its own name."""
        first = self.panels[0]
        return first.small if isinstance(first, Plot) else isinstance(first, HeatMap)

    @property
    def spans_page(self) -> bool:
        """Whether it needs both columns of a two-column paper."""
        if self.has_small_panels:
            return len(self.panels) > 2
        if isinstance(first := self.panels[0], Plot):
            return len(self.panels) > 1 or first.is_crowded
        return len(self.panels) > 1 or (isinstance(first, Mosaic) and first.broad)

    @property
    def paper_caption(self) -> str:
        """On paper a plot has no title but a letter, and the caption says what it shows."""
        plots = [panel for panel in self.panels if isinstance(panel, Plot) and not panel.small]
        titles = []
        for title, alike in groupby(enumerate(plots), lambda pair: pair[1].title):
            letters = [ascii_lowercase[number] for number, _ in alike]
            span = "–".join(dict.fromkeys([letters[0], letters[-1]]))
            titles += [f"({span}) {title}" if self.has_letters else title] if title else []
        shown = f"Shown: {'; '.join(titles)}." if titles else ""
        return " ".join(filter(None, [self.caption, shown, *self.all_notes]))

    @property
    def has_letters(self) -> bool:
        return len({p.title for p in self.panels if isinstance(p, Plot) and not p.small}) > 1

    @property
    def caveats(self) -> list[Footnote]:
        marked = [*self.curves, *(panel for panel in self.panels if not isinstance(panel, Plot))]
        return list(
            dict.fromkeys(
                [*self.footnotes, *(footnote for each in marked for footnote in each.footnotes)]
            )
        )

    @property
    def all_notes(self) -> list[str]:
        return note_lines(self.notes, self.caveats)


def small_multiples(panel: Panel) -> Sequence[Panel]:
    """A crowded plot as several: defenses first, then variants. Series are dealt out by their last
    value, so that neighbours land in different panels."""
    if not isinstance(panel, Plot):
        return [panel]
    most = MOST_POINTS if panel.is_scatter else MOST_LINES
    if len(panel.curves) <= most[0]:
        return [panel]
    parts = []
    for is_variant in (False, True):
        own = [curve for curve in panel.curves if curve.style.hollow == is_variant]
        own.sort(key=lambda curve: -curve.y[-1])
        count = math.ceil(len(own) / most[is_variant])
        context = () if panel.is_scatter else panel.curves  # Points spread out on their own axes.
        parts += [replace(panel, curves=own[n::count], context=context) for n in range(count)]
    return parts


def sheets(figure: Figure) -> list[Figure]:
    """For paper: the figure in parts that fit a page. Drawing is slow, so there are only a few,
    and the last one names what only the page has."""
    panels = [part for panel in figure.panels for part in small_multiples(panel)]
    size = SHEET_SMALL_PANELS if figure.has_small_panels else SHEET_PANELS
    notes = [*figure.notes, *[SPLIT_NOTE] * (len(panels) > len(figure.panels))]
    parts = []
    for number, start in enumerate(range(0, len(panels), size)[:MOST_SHEETS], 1):
        name = figure.name if number == 1 else f"{figure.name}-part{number}"
        parts.append(replace(figure, name=name, panels=panels[start : start + size], notes=notes))
    if left_out := panels[size * MOST_SHEETS :]:
        note = (
            f"{len(left_out)} more panels, from “{left_out[0].title}” on, are only on the page. "
            "To draw them, choose with bench report --defense."
        )
        parts[-1] = replace(parts[-1], notes=[*notes, note])
    return parts


def tiled(pictures: Sequence[Sequence[Picture]], zoom: int = 1, gap: int = 0) -> NDArray[np.uint8]:
    """Rows of pictures as one H×W×3 image, with white around each."""

    def tile(picture: Picture) -> Picture:
        colour = picture if len(picture) == 3 else picture.mean(axis=0, keepdims=True).repeat(3, 0)
        large = colour.clip(0, 1).transpose(1, 2, 0).repeat(zoom, axis=0).repeat(zoom, axis=1)
        return np.pad(large, ((gap, gap), (gap, gap), (0, 0)), constant_values=1)

    whole = np.vstack([np.hstack([tile(picture) for picture in row]) for row in pictures])
    return np.array((255 * whole).round(), np.uint8)


def png(image: NDArray[np.uint8]) -> bytes:
    output = io.BytesIO()
    PIL.Image.fromarray(image).save(output, "png")
    return output.getvalue()


def spectrum(picture: Picture) -> Picture:
    """Log amplitudes, with the lowest frequency in the middle, scaled to [0, 1]."""
    amplitudes = np.log1p(np.abs(np.fft.fftshift(np.fft.fft2(picture), axes=(1, 2))).mean(axis=0))
    scaled: Picture = amplitudes[None] / (amplitudes.max() or 1)
    return scaled


def magnified(perturbation: Picture) -> Picture:
    """Grey where nothing changed, and black or white at the largest change."""
    return 0.5 + perturbation / (2 * float(np.abs(perturbation).max()) or 1)
