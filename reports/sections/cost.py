"""The cost of training, and its loss curves."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from reports.analysis.grouping import Scope, Series, grouped
from reports.analysis.statistics import mean
from reports.model.figure import Curve, Figure, Plot
from reports.model.section import Section
from reports.model.table import Cell, Evidence, Row, Table
from reports.records import Training
from reports.sections.cells import about_series, averaged, scope_figure, scope_table, series_cell
from reports.text import budget, counted, one_line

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
    parts = _cost_table, _monitored_figure, _loss_figure
    items = [make(scope) for scope in scopes for make in parts]
    return Section("training", "Training and cost", intro, items, view="Training")


def _trainings(series: Series) -> list[Training]:
    return [model.training for model in series.models if model.training]


def _cost_table(scope: Scope) -> Table:
    trained = [series for series in scope.series if _trainings(series)]
    hardware = [sorted({m.provenance.hardware for m in series.models}) for series in trained]
    everywhere = sorted({name for names in hardware for name in names})
    mixed = len(everywhere) > 1
    rows = []
    for series, names in zip(trained, hardware, strict=True):
        ids = [model.id for model in series.models if model.training]
        cells = [averaged(map(read, _trainings(series)), n, ids) for read, n in COSTS.values()]
        # Seeds train for the same number of epochs, so an error of zero would only be clutter.
        cells = [cell if cell.error else replace(cell, error=None) for cell in cells]
        cells += [Cell("; ".join(names))] if mixed else []
        rows.append(Row([series_cell(series), *cells]))
    columns = [Cell(name) for name in ("Defense", *COSTS)] + ([Cell("Hardware")] if mixed else [])
    note = (
        "Times on different hardware do not compare."
        if mixed
        else f"Hardware: {one_line(''.join(everywhere))}."
    )
    caption = f"The cost of training one ensemble on {scope.name}."
    return scope_table(scope, "cost", caption, columns, rows, [note])


def _monitored_figure(scope: Scope) -> Figure:
    """A panel for each model, since overfitting is a small fall that a crowd would hide."""
    panels = []
    for series in scope.series:
        runs = [run for cost in _trainings(series) for run in cost.monitored if run.epochs]
        protocols = grouped(runs, lambda run: (run.eps, run.images, tuple(run.epochs)))
        for (eps, images, epochs), alike in protocols.items():
            clean, robust = (
                replace(_by_epoch(series, (100 * np.array(shares)).tolist()), x=epochs)
                for shares in ([run.clean for run in alike], [run.robust for run in alike])
            )
            best = int(np.argmax(robust.y))
            labels = [f"best {y:.1f}" if i == best else "" for i, y in enumerate(robust.y)]
            labels[-1] = labels[-1] or f"last {robust.y[-1]:.1f}"
            curves = [
                replace(robust, label="under PGD", point_labels=labels),
                replace(clean, label="clean", dotted=True),
            ]
            title = f"{series.name}, ε = {budget(eps)}, {counted(images, 'image')}"
            panels.append(Plot(title, "Epoch", "Accuracy (%)", curves, about=about_series(series)))
    note = (
        "Means over members and seeds. The PGD is a short one, and no worst case. Where accuracy "
        "under it falls from its best, the model overfits."
    )
    caption = f"Accuracy on held-out images of {scope.name} during training."
    return scope_figure(scope, "monitored", caption, panels, [note])


def _loss_figure(scope: Scope) -> Figure:
    """A panel for each model, since each defense has its own loss."""
    panels = []
    for series in scope.series:
        runs = [curve for cost in _trainings(series) for curve in cost.loss_curves]
        if (curve := _by_epoch(series, runs)).x:
            curves = [replace(curve, markers=len(curve.x) == 1)]
            panels.append(Plot(series.name, "Epoch", "Loss", curves, about=curve.about, small=True))
    note = "Means over members and seeds. Each defense has its own loss, so levels do not compare."
    return scope_figure(scope, "loss", f"Training loss on {scope.name}.", panels, [note])


def _by_epoch(series: Series, runs: Sequence[Sequence[float]]) -> Curve:
    means = [mean(epoch) for epoch in zip(*runs, strict=False)]
    epochs, evidence = list(range(1, len(means) + 1)), Evidence(tuple(m.id for m in series.models))
    return Curve(
        series.name, series.style, epochs, means, about=about_series(series), evidence=[evidence]
    )
