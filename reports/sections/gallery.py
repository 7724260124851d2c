"""Images that the attacks broke, where a store kept some."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from reports.analysis.grouping import Condition, Scope, Series
from reports.model.figure import Figure, Mosaic, limited, magnified, spectrum
from reports.model.section import Section
from reports.records.layout import Layout
from reports.sections.cells import data_footnotes, leading, result_footnotes

PANELS, IMAGES = 8, 3
COLUMNS = ("clean", "attacked", "difference", "spectrum")


def section(scopes: Sequence[Scope], stores: Sequence[Layout]) -> Section:
    intro = "Each row is an image that the model got right and then, under attack, wrong."
    files = {path.stem: path for store in reversed(stores) for path in store.samples.glob("*.npz")}
    figures = [_figure(scope, files) for scope in scopes]
    return Section("samples", "Sample images", intro, limited(figures, PANELS))


def _figure(scope: Scope, files: Mapping[str, Path]) -> Figure:
    conditions = [*scope.rankings, *scope.conditions]
    panels = []
    for series in leading(scope.series):
        found = (_mosaic(condition, series, files) for condition in conditions)
        if mosaic := next(filter(None, found), None):
            panels.append(mosaic)
    note = (
        "The difference is magnified, with grey for no change. The spectrum is the log amplitude "
        "of that difference, with low frequencies in the middle."
    )
    caption = f"Broken images of {scope.name}, with their perturbations and spectra."
    return Figure(f"samples-{scope.slug}", caption, panels, [note], data_footnotes(scope.data))


def _mosaic(condition: Condition, series: Series, files: Mapping[str, Path]) -> Mosaic | None:
    results = condition.results.get(series, [])
    result = next((result for result in results if result.id in files), None)
    if result is None:
        return None
    names = series.first.data.class_names
    try:
        with np.load(files[result.id], allow_pickle=False) as saved:
            pairs = list(zip(saved["clean"][:IMAGES], saved["adversarial"][:IMAGES], strict=True))
            places = [result.indices.index(index) for index in saved["indices"][:IMAGES]]
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile):
        return None  # Pictures are an extra: no number depends on them.
    if not pairs:
        return None
    return Mosaic(
        f"{series.name}, {condition.brief}",
        [[x, broken, magnified(broken - x), spectrum(broken - x)] for x, broken in pairs],
        COLUMNS,
        [f"{names[result.labels[i]]} → {names[result.predicted[i]]}" for i in places],
        result_footnotes(series, results),
    )
