"""Cells from records, each with the caveats that belong beside its number."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from reports.analysis.grouping import Condition, Scope, Series
from reports.analysis.statistics import clean_accuracy, mean, standard_error, wilson
from reports.model.table import Cell, Footnote, Row, Table
from reports.records import Data, Measurement, Model, Result
from reports.text import NORMS, budget

SHORTENED = Footnote(
    "†", "shortened attack", "weaker than the standard one, so accuracy is overstated."
)
WARNED = Footnote("!", "warning", "this number may not hold; see the warnings.")
FEWER_SEEDS = Footnote("*", "fewer seeds", "not every seed of this model has this result.")
UNDERCUT = Footnote(
    "↓", "stronger attack known", "one outside this suite leaves fewer of the same images."
)
VALIDATION = Footnote("§", "validation split", "held-out training images, not the test images.")

SEEDS_NOTE = "Means over seeds, ± their standard error."
MOST_CURVES = 14


def data_footnotes(data: Data) -> tuple[Footnote, ...]:
    counts = f"{data.train_images:,} training and {data.test_images:,} test images"
    meaning = f"not an official split ({counts}), so not comparable with published figures."
    unofficial = () if data.official else (Footnote("‡", "unofficial data", meaning),)
    return unofficial + ((VALIDATION,) if data.split == "val" else ())


def result_footnotes(series: Series, records: Sequence[Measurement]) -> tuple[Footnote, ...]:
    """The caveats of a number that is averaged over these records of a series."""
    measured = {record.model for record in records}
    models = [model for model in series.models if model.id in measured]
    return record_footnotes(models, records) + (FEWER_SEEDS,) * (len(models) < len(series.models))


def record_footnotes(
    models: Sequence[Model], records: Sequence[Measurement]
) -> tuple[Footnote, ...]:
    shortened = any(record.shortened for record in records)
    warned = any(each.flags for each in (*models, *records) if isinstance(each, Model | Result))
    return (SHORTENED,) * shortened + (WARNED,) * warned


def averaged(values: Iterable[float | None], digits: int = 1) -> Cell:
    """The mean over seeds and its standard error; empty if no seed has a value."""
    known = [value for value in values if value is not None and math.isfinite(value)]
    if not known:
        return Cell()
    error = standard_error(known)
    # Rounded, so that equal results print alike whatever the order of their sums.
    return Cell(value=round(mean(known), 9), error=error and round(error, 9), digits=digits)


def measured_cell(
    condition: Condition, series: Series, read: Callable[[Result], float | None], digits: int = 1
) -> Cell:
    """Something that each seed's result has, with its caveats; empty where there is none."""
    results = condition.results.get(series, [])
    cell = averaged(map(read, results), digits)
    if cell.value is None:
        return cell
    return replace(cell, footnotes=result_footnotes(series, results), link=anchor(results[0]))


def accuracy_cell(condition: Condition, series: Series) -> Cell:
    cell = measured_cell(condition, series, lambda result: 100 * result.accuracy)
    if series in condition.undercut:
        cell = replace(cell, footnotes=(*cell.footnotes, UNDERCUT))
    return with_interval(cell, condition.first.images)


def clean_cell(condition: Condition, series: Series) -> Cell:
    """Clean accuracy on the images of a condition; the attack's caveats do not touch it."""
    cell = measured_cell(condition, series, lambda result: 100 * clean_accuracy(result))
    return with_interval(replace(cell, footnotes=()), condition.first.images)


def with_interval(cell: Cell, images: int) -> Cell:
    if cell.value is None:
        return cell
    low, high = wilson(cell.value / 100, images)
    return replace(cell, interval=(100 * low, 100 * high))


def series_cell(series: Series) -> Cell:
    return Cell(series.label, series.detail, style=series.style)


def count_cell(count: int) -> Cell:
    return Cell(value=count, digits=0)


CONDITION_COLUMNS = (Cell("Attack"), Cell("ε"), Cell("Images"))


def condition_cells(condition: Condition) -> list[Cell]:
    """The row headers that go under `CONDITION_COLUMNS`."""
    first = condition.first
    eps = "" if first.eps is None else budget(first.eps)
    if eps and first.norm == "l2":
        eps = f"{eps} {NORMS['l2']}"
    name = Cell(first.attack, condition.detail)
    return [name, Cell(eps, value=first.eps), count_cell(first.images)]


def scope_table(
    scope: Scope,
    kind: str,
    caption: str,
    columns: Sequence[Cell],
    rows: Sequence[Row],
    notes: Sequence[str] = (),
) -> Table:
    """A table about one scope, which says what its models share and marks its data."""
    common = [f"Models: {scope.shared}."] if scope.shared else []
    if any(cell.spread for row in rows for cell in row.cells):
        common.append(SEEDS_NOTE)
    name, footnotes = f"{kind}-{scope.slug}", data_footnotes(scope.data)
    return Table(name, caption, columns, rows, notes=[*common, *notes], footnotes=footnotes)


def vanilla_first(series: Iterable[Series]) -> list[Series]:
    """All are read against vanilla, so it is the last that a crowded figure drops."""
    return sorted(series, key=lambda each: each.label != "vanilla")


def leading(series: Sequence[Series]) -> Sequence[Series]:
    """As many as a plot can show, in their own order."""
    kept = vanilla_first(series)[:MOST_CURVES]
    return [each for each in series if each in kept]


def leading_note(series: Sequence[Series]) -> list[str]:
    return [f"A plot shows only {MOST_CURVES} defenses."] * (len(series) > MOST_CURVES)


def anchor(result: Result) -> str:
    return f"result-{result.id}"
