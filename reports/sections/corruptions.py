"""Accuracy under common corruptions: its record, tables and curves."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import starmap

import numpy as np
from numpy.typing import NDArray

from reports.analysis.grouping import Scope, Series
from reports.model.figure import Curve, Figure, Plot
from reports.model.section import THREATS, Section
from reports.model.table import About, Table
from reports.records import Profile, profiles_of
from reports.sections.cells import scope_figure, series_curve
from reports.sections.profiles import Number, by_protocol, profile_cell, profile_table

CORRUPTIONS = "corruptions"
SEVERITIES = 5
LEVELS = range(1, SEVERITIES + 1)
GENERATED = (
    "Generated corruptions are made from these images by the imagecorruptions library, at the "
    "strengths for large photographs. They are not comparable with results on official files."
)


class CorruptionScores(Profile):
    """Accuracy under each corruption and severity."""

    method: str = CORRUPTIONS
    official: str | None
    """The name of the official files, such as CIFAR-10-C; None for generated corruptions."""
    right: dict[str, list[int]]
    """For each corruption: how many images are right at each severity."""

    @property
    def percent(self) -> NDArray[np.float64]:
        """Corruptions down, and severities across."""
        return np.array(list(self.right.values()), np.float64) * 100 / self.images


def section(scopes: Sequence[Scope]) -> Section:
    intro = (
        "Accuracy under noise, blur, weather and digital faults, which nobody aims at the model."
    )
    items = [make(scope) for scope in scopes for make in (_means, _figure, _severities)]
    return Section(CORRUPTIONS, "Corruptions", intro, items, view=THREATS)


def _means(scope: Scope) -> Table:
    def numbers(record: CorruptionScores) -> Iterator[Number]:
        yield Number("mean", record.percent.mean(), headline=True)
        for kind, line in zip(record.right, record.percent, strict=True):
            yield Number(kind.replace("_", " "), line.mean())

    caption = f"Accuracy (%) on {scope.name} under each corruption, as a mean over severities."
    return profile_table(scope, CorruptionScores, CORRUPTIONS, caption, numbers, _sources(scope))


def _severities(scope: Scope) -> Table:
    def numbers(record: CorruptionScores) -> Iterator[Number]:
        for kind, line in zip(record.right, record.percent, strict=True):
            for level, value in zip(LEVELS, line, strict=True):
                yield Number(f"{kind.replace('_', ' ')} {level}", value)

    caption = f"Accuracy (%) on {scope.name} under each corruption, at severities 1 to 5."
    table = profile_table(scope, CorruptionScores, "severities", caption, numbers, _sources(scope))
    return replace(table, folded=True)


def _figure(scope: Scope) -> Figure:
    labels, about = ("Severity", "Accuracy (%)"), About(attack=(CORRUPTIONS,))
    panels = [
        Plot(protocol, *labels, list(starmap(_curve, own.items())), from_zero=True, about=about)
        for protocol, own in by_protocol(scope, CorruptionScores).items()
    ]
    caption = f"Accuracy on {scope.name} against the severity, as a mean over corruptions."
    return scope_figure(scope, "severity-curve", caption, panels, _sources(scope))


def _curve(series: Series, seeds: Sequence[CorruptionScores]) -> Curve:
    by_level = np.array([each.percent.mean(0) for each in seeds]).T.tolist()
    cells = [profile_cell(series, seeds, values) for values in by_level]
    return series_curve(series, list(LEVELS), cells)


def _sources(scope: Scope) -> list[str]:
    return [
        f"Official corruptions are read from the files of {name}." if name else GENERATED
        for name in dict.fromkeys(
            record.official for record in profiles_of(CorruptionScores, scope.all_profiles)
        )
    ]
