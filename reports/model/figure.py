"""Figures as plain data, which the page draws for the screen and matplotlib for paper."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import PIL.Image
from numpy.typing import NDArray

from reports.model.palette import Style
from reports.model.table import ALWAYS, About, Evidence, Footnote, note_lines, with_caveats

SHEET_PANELS, MOST_SHEETS = 12, 4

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
    """Panels of one kind, with one legend."""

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
    def legend(self) -> dict[str, Style]:
        """A label carries the signs of its curves in every panel."""
        signs: dict[tuple[str, Style], str] = {}
        for curve in self.curves:
            key = curve.label, curve.style
            signs[key] = signs.get(key, "") + "".join(footnote.sign for footnote in curve.footnotes)
        return {label + "".join(dict.fromkeys(s)): style for (label, style), s in signs.items()}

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


def panel_title(panel: Panel) -> str:
    return panel.title + (
        "" if isinstance(panel, Plot) else "".join(m.sign for m in panel.footnotes)
    )


def sheets(figure: Figure) -> list[Figure]:
    """For paper: the figure in parts that fit a page. Drawing is slow, so there are only a few,
    and the last one names what only the page has."""
    parts = []
    for number, start in enumerate(range(0, len(figure.panels), SHEET_PANELS)[:MOST_SHEETS], 1):
        name = figure.name if number == 1 else f"{figure.name}-part{number}"
        parts.append(replace(figure, name=name, panels=figure.panels[start : start + SHEET_PANELS]))
    if left_out := figure.panels[SHEET_PANELS * MOST_SHEETS :]:
        note = (
            f"{len(left_out)} more panels, from “{left_out[0].title}” on, are only on the page. "
            "To draw them, choose with bench report --defense."
        )
        parts[-1] = replace(parts[-1], notes=[*figure.notes, note])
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
