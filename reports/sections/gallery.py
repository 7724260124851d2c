"""Images that the attacks broke: a few of each model, and all that `--save-adversarial` kept."""

import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np

from reports.analysis.grouping import Condition, Scope, Series
from reports.model.figure import Figure, Mosaic, Picture, magnified, png, spectrum, tiled
from reports.model.section import Section
from reports.records import BROKEN, Result
from reports.records.layout import Layout
from reports.records.sealed import digest
from reports.sections.cells import about_condition, result_footnotes, scope_figure
from reports.text import budget, slug

IMAGES = 3
COLUMNS = ("clean", "perturbation", "result", "spectrum")
INDEX = "images.csv"
INDEX_COLUMNS = (
    *("png", "npz", "row", "result", "dataset", "defense", "seed"),
    *("attack", "eps", "image", "label", "predicted"),
)
UNREADABLE = (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile)


@dataclass(frozen=True)
class SavedImage:
    line: tuple[object, ...]
    """Under `INDEX_COLUMNS`."""
    name: str
    png: Callable[[], bytes]


def section(scopes: Sequence[Scope], stores: Sequence[Layout], saved: int) -> Section:
    intro = "Each row is an image that the model got right and then, under attack, wrong."
    if saved:
        intro += f" The file {INDEX} lists all {saved:,} that were saved, each with its PNG."
    files = _by_result([store.samples for store in stores])
    return Section("samples", "Images", intro, [_figure(scope, files) for scope in scopes])


def saved_images(scopes: Sequence[Scope], stores: Sequence[Layout]) -> Iterator[SavedImage]:
    """Every broken image that was saved, as a PNG of the clean one, the change and the result."""
    files = _by_result([store.adversarial for store in stores])

    @lru_cache(maxsize=1)  # They are asked for in order, so one file at a time is in memory.
    def arrays(result: str) -> tuple[Picture, Picture]:
        with np.load(files[result], allow_pickle=False) as saved:
            return saved["clean"], saved["adversarial"]

    def picture(result: str, row: int) -> bytes:
        try:
            clean, broken = (images[row] for images in arrays(result))
        except UNREADABLE:
            return b""
        return png(tiled([[clean, magnified(broken - clean), broken]]))

    for scope, series, result in _results(scopes):
        if result.id not in files or not zipfile.is_zipfile(files[result.id]):
            continue
        seed = next(model.seed for model in series.models if model.id == result.model)
        eps, names = "" if result.eps is None else budget(result.eps), scope.data.class_names
        what = slug(f"{series.first.label} {result.attack} {eps}")
        folder = f"images/{what}-{digest([result.id, result.key, result.weights])[:8]}"
        about = result.id, scope.name, series.name, seed, result.attack, result.eps
        for row in (row for row, outcome in enumerate(result.outcomes) if outcome == BROKEN):
            name = f"{folder}/{result.indices[row]}.png"
            image = result.indices[row], names[result.labels[row]], names[result.predicted[row]]
            line = name, f"adversarial/{result.id}.npz", row, *about, *image
            yield SavedImage(line, name, partial(picture, result.id, row))


def _results(scopes: Sequence[Scope]) -> Iterator[tuple[Scope, Series, Result]]:
    for scope in scopes:
        for condition in scope.conditions:
            for series, results in condition.results.items():
                yield from ((scope, series, result) for result in results)


def _by_result(folders: Sequence[Path]) -> dict[str, Path]:
    return {path.stem: path for folder in reversed(folders) for path in folder.glob("*.npz")}


def _figure(scope: Scope, files: Mapping[str, Path]) -> Figure:
    conditions = [*scope.rankings, *scope.conditions]
    panels = []
    for series in scope.series:
        found = (_mosaic(condition, series, files) for condition in conditions)
        if mosaic := next(filter(None, found), None):
            panels.append(mosaic)
    note = (
        "The perturbation is magnified, with grey for no change. The spectrum is its log "
        "amplitude, with low frequencies in the middle."
    )
    caption = f"Broken images of {scope.name}, with their perturbations and spectra."
    return scope_figure(scope, "samples", caption, panels, [note])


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
    except UNREADABLE:
        return None  # Pictures are an extra: no number depends on them.
    if not pairs:
        return None
    return Mosaic(
        f"{series.name}, {condition.brief}",
        [[x, magnified(broken - x), broken, spectrum(broken - x)] for x, broken in pairs],
        COLUMNS,
        [f"{names[result.labels[i]]} → {names[result.predicted[i]]}" for i in places],
        result_footnotes(series, results),
        replace(about_condition(condition), defense=(series.key,)),
    )
