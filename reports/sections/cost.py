"""What training cost, and how its loss fell."""

from collections.abc import Callable, Sequence

from reports.analysis.grouping import Scope, Series
from reports.analysis.statistics import mean
from reports.model.figure import Curve, Figure, Plot, limited
from reports.model.section import Section
from reports.model.table import Cell, Row, Table
from reports.records import Training
from reports.sections.cells import (
    averaged,
    data_footnotes,
    leading,
    leading_note,
    scope_table,
    series_cell,
)
from reports.text import one_line

PANELS = 4
COSTS: dict[str, tuple[Callable[[Training], float], int]] = {
    "Epochs": (lambda cost: cost.epochs, 0),
    "Steps": (lambda cost: cost.steps, 0),
    "Total (s)": (lambda cost: cost.total_seconds, 1),
    "Per epoch (s)": (lambda cost: cost.total_seconds / max(cost.epochs, 1), 2),
    "Prerequisites (s)": (lambda cost: cost.prerequisite_seconds, 1),
    "Peak memory (MiB)": (lambda cost: cost.peak_memory_bytes / 2**20, 0),
}


def section(scopes: Sequence[Scope]) -> Section:
    intro = (
        "Times and steps are sums over the members. The total and the time per epoch include what "
        "a defense needs first, such as a surrogate or a warm start, even if others shared it."
    )
    tables = [table for scope in scopes if (table := _cost_table(scope)).rows]
    figures = limited([_loss_figure(scope) for scope in scopes], PANELS)
    return Section("training", "Training and cost", intro, [*tables, *figures])


def _trainings(series: Series) -> list[Training]:
    return [model.training for model in series.models if model.training]


def _cost_table(scope: Scope) -> Table:
    trained = [series for series in scope.series if _trainings(series)]
    hardware = [sorted({m.provenance.hardware for m in series.models}) for series in trained]
    everywhere = sorted({name for names in hardware for name in names})
    mixed = len(everywhere) > 1
    rows = []
    for series, names in zip(trained, hardware, strict=True):
        cells = [averaged(map(read, _trainings(series)), digits) for read, digits in COSTS.values()]
        # Seeds train for the same number of epochs, so an error of zero would only be clutter.
        cells = [
            cell if cell.error else Cell(value=cell.value, digits=cell.digits) for cell in cells
        ]
        rows.append(Row([series_cell(series), *cells, *[Cell("; ".join(names))] * mixed]))
    columns = [Cell(name) for name in ("Defense", *COSTS, *["Hardware"] * mixed)]
    note = (
        "Times on different hardware do not compare."
        if mixed
        else f"Hardware: {one_line(''.join(everywhere))}."
    )
    caption = f"The cost of training one ensemble on {scope.name}."
    return scope_table(scope, "cost", caption, columns, rows, [note])


def _loss_figure(scope: Scope) -> Figure:
    curves = []
    for series in leading(scope.series):
        losses = [curve for training in _trainings(series) for curve in training.loss_curves]
        if means := [mean(epoch) for epoch in zip(*losses, strict=False)]:
            curves.append(Curve(series.name, series.style, list(range(1, len(means) + 1)), means))
    note = "Means over members and seeds. Each defense has its own loss, so levels do not compare."
    return Figure(
        f"loss-{scope.slug}",
        f"Training loss on {scope.name}.",
        [Plot("", "Epoch", "Loss", curves)] if curves else [],
        [note, *leading_note(scope.series)],
        data_footnotes(scope.data),
    )
