"""Figures as plain data. Only `formats.drawing` needs matplotlib, and only for a new figure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from reports.model.palette import Style
from reports.model.table import Footnote, note_lines, with_caveats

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


@dataclass(frozen=True)
class HeatMap:
    title: str
    x_label: str
    y_label: str
    values: Sequence[Sequence[float]]
    """In percent; every heat map has the same scale."""
    footnotes: tuple[Footnote, ...] = ()


@dataclass(frozen=True)
class Mosaic:
    title: str
    pictures: Sequence[Sequence[Picture]]
    """By row, all of one height and width."""
    column_labels: Sequence[str]
    row_labels: Sequence[str] = ()
    footnotes: tuple[Footnote, ...] = ()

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


def limited(figures: Sequence[Figure], panels: int, most: int = 4) -> list[Figure]:
    """Share panels among the first few datasets' figures, so that a large store stays quick."""
    wanted = [figure for figure in figures if figure.panels]
    drawn = wanted[:most]
    shares = [0] * len(drawn)
    for _ in range(panels):
        if short := [i for i, figure in enumerate(drawn) if shares[i] < len(figure.panels)]:
            shares[min(short, key=shares.__getitem__)] += 1
    kept = []
    for figure, share in zip(drawn, shares, strict=True):
        notes = list(figure.notes)
        if share < len(figure.panels):
            notes.append(f"The first {share} of {len(figure.panels)} panels are drawn.")
        if len(wanted) > most:
            notes.append(f"This figure is drawn for {most} of {len(wanted)} datasets.")
        kept.append(replace(figure, panels=figure.panels[:share], notes=notes))
    return kept


def spectrum(picture: Picture) -> Picture:
    """Log amplitudes, with the lowest frequency in the middle, scaled to [0, 1]."""
    amplitudes = np.log1p(np.abs(np.fft.fftshift(np.fft.fft2(picture), axes=(1, 2))).mean(axis=0))
    scaled: Picture = amplitudes[None] / (amplitudes.max() or 1)
    return scaled


def magnified(perturbation: Picture) -> Picture:
    """Grey where nothing changed, and black or white at the largest change."""
    return 0.5 + perturbation / (2 * float(np.abs(perturbation).max()) or 1)
