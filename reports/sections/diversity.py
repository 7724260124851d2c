"""How alike an ensemble's members are."""

from collections.abc import Sequence

import numpy as np

from reports.analysis.grouping import Scope, Series, grouped
from reports.analysis.statistics import mean
from reports.model.figure import Figure, HeatMap, limited
from reports.model.section import Section
from reports.model.table import Cell, Row, Table
from reports.records import CLEAN, Result, TransferMatrix
from reports.sections.cells import (
    accuracy_cell,
    averaged,
    data_footnotes,
    measured_cell,
    result_footnotes,
    scope_table,
    series_cell,
    vanilla_first,
)
from reports.text import NORMS, budget, counted, flattened

PANELS = 24
MEASURES = {
    "Confidence": "confidence",
    "Gradient cosine": "gradient_cosine",
    "Absolute cosine": "gradient_cosine_abs",
}


def section(scopes: Sequence[Scope]) -> Section:
    intro = (
        "Diverse members have input gradients that point in different directions, and are not "
        "fooled by each other's adversarial images. That alone does not make an ensemble robust."
    )
    tables = [table for scope in scopes if (table := _members_table(scope)).rows]
    figures = limited([transfer_figure(scope) for scope in scopes], PANELS)
    return Section("members", "Members", intro, [*tables, *figures])


def _members_table(scope: Scope) -> Table:
    def member_accuracy(result: Result) -> float | None:
        return 100 * mean(result.member_correct) / result.images if result.member_correct else None

    rows = []
    for series in (each for each in scope.series if each.first.members > 1):
        clean = [c for c in scope.conditions if c.first.attack == CLEAN and series in c.results]
        cells = [Cell(), Cell()]
        if clean:
            cells = [
                accuracy_cell(clean[0], series),
                measured_cell(clean[0], series, member_accuracy),
            ]
        cells += [
            averaged((m.measures.get(key) for m in series.models), 3) for key in MEASURES.values()
        ]
        rows.append(Row([series_cell(series), *cells]))
    columns = [Cell(name) for name in ("Defense", "Ensemble (%)", "Mean member (%)", *MEASURES)]
    caption = f"The members on clean images of {scope.name}."
    note = (
        "Confidence is a member's probability for the true class. The cosines are means over "
        "pairs of members' input gradients: 1 is aligned and 0 orthogonal."
    )
    return scope_table(scope, "members", caption, columns, rows, [note])


def transfer_figure(scope: Scope) -> Figure:
    maps = []
    for series in vanilla_first(scope.matrices):
        # Without an image that every member gets right there is no rate to draw.
        measured = sorted((m for m in scope.matrices[series] if m.attacked), key=lambda m: m.eps)
        maps += [(series, seeds) for seeds in grouped(measured, _protocol).values()]
    protocols = {_protocol(seeds[0]) for _, seeds in maps}
    common = f" ({protocols.pop()})" if len(protocols) == 1 else ""
    return Figure(
        f"transfer-{scope.slug}",
        f"Accuracy (%) of each member under PGD on another, on {scope.name}{common}.",
        [
            heat_map(
                series.name if common else f"{series.name}: {_protocol(seeds[0])}", series, seeds
            )
            for series, seeds in maps
        ],
        ["Only images that every member gets right are attacked. Lighter cells transfer less."],
        data_footnotes(scope.data),
    )


def heat_map(title: str, series: Series, seeds: Sequence[TransferMatrix]) -> HeatMap:
    accuracy = np.mean([1 - np.array(m.fooled) / m.attacked for m in seeds], axis=0)
    values = (100 * accuracy).round(6).tolist()
    return HeatMap(
        title, "Tested on member", "Made on member", values, result_footnotes(series, seeds)
    )


def _protocol(matrix: TransferMatrix) -> str:
    facts = [f"{NORMS[matrix.norm]} ε = {budget(matrix.eps)}", counted(matrix.images, "image")]
    return ", ".join([*facts, *flattened(matrix.settings).values()])
