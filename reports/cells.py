"""Cells from records, each with the caveats that belong beside its number."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from reports.grouping import Condition, Scope, Series
from reports.records import Data, Result
from reports.statistics import mean, standard_error, wilson
from reports.table import Cell, Mark
from reports.text import NORMS, budget

SHORTENED = Mark(
    "†", "shortened attack", "weaker than the standard one, so accuracy is overstated."
)
WARNED = Mark("!", "warning", "this number may not hold; see the warnings.")
FEWER_SEEDS = Mark("*", "fewer seeds", "not every seed of this model has this result.")
VALIDATION = Mark("§", "validation split", "held-out training images, not the test images.")

SEEDS_NOTE = "± is the standard error over seeds."


def data_marks(data: Data) -> tuple[Mark, ...]:
    counts = f"{data.train_images:,} training and {data.test_images:,} test images"
    meaning = f"not an official split ({counts}), so not comparable with published figures."
    unofficial = () if data.official else (Mark("‡", "unofficial data", meaning),)
    return unofficial + ((VALIDATION,) if data.split == "val" else ())


def result_marks(series: Series, results: Sequence[Result]) -> tuple[Mark, ...]:
    measured = {result.model for result in results}
    models = [model for model in series.models if model.id in measured]
    applies = {
        SHORTENED: any(result.shortened for result in results),
        WARNED: any(result.flags for result in results) or any(model.flags for model in models),
        FEWER_SEEDS: len(models) < len(series.models),
    }
    return tuple(mark for mark, holds in applies.items() if holds)


def averaged(values: Iterable[float | None], digits: int = 1) -> Cell:
    """The mean over seeds and its standard error; empty if no seed has a value."""
    known = [value for value in values if value is not None]
    return Cell(value=mean(known), error=standard_error(known), digits=digits) if known else Cell()


def share_cell(condition: Condition, series: Series, share: Callable[[Result], float]) -> Cell:
    """A share of the images, in percent; empty where the series was not measured."""
    results = condition.results.get(series)
    if not results:
        return Cell()
    cell = averaged(100 * share(result) for result in results)
    return replace(cell, marks=result_marks(series, results), link=anchor(results[0]))


def accuracy_cell(condition: Condition, series: Series) -> Cell:
    cell = share_cell(condition, series, lambda result: result.accuracy)
    if cell.value is None:
        return cell
    low, high = wilson(condition.accuracy(series), condition.first.images)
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


def scope_notes(scope: Scope) -> list[str]:
    """What the models share, and how to read ± where there is one."""
    shared = [f"Models: {scope.shared}."] if scope.shared else []
    return shared + [SEEDS_NOTE] * any(len(series.models) > 1 for series in scope.series)


def anchor(result: Result) -> str:
    return f"result-{result.id}"
