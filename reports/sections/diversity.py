"""How alike an ensemble's members are."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from reports.analysis.grouping import Scope, Series
from reports.analysis.statistics import mean
from reports.model.figure import Figure, HeatMap
from reports.model.section import Section
from reports.model.table import Cell, Evidence, Row, Table
from reports.records import CLEAN, TRANSFER_MATRIX, Model, Result, TransferMatrix
from reports.sections.cells import (
    about_attack,
    accuracy_cell,
    measured_cell,
    model_cell,
    result_footnotes,
    scope_figure,
    scope_table,
    series_cell,
)
from reports.sections.profiles import seed_groups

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
    return Section("members", "Members", intro, list(map(_members_table, scopes)))


def transfer_section(scopes: Sequence[Scope]) -> Section:
    intro = "How often an image that was made to fool one member fools another."
    return Section("transfer-matrix", "Transfer matrix", intro, list(map(transfer_figure, scopes)))


def _members_table(scope: Scope) -> Table:
    def member_accuracy(result: Result) -> float | None:
        return 100 * mean(result.member_correct) / result.images if result.member_correct else None

    def measure(key: str, model: Model) -> float | None:
        return model.measures.get(key)

    rows = []
    for series in (each for each in scope.series if each.first.members > 1):
        clean = [c for c in scope.conditions if c.first.attack == CLEAN and series in c.results]
        cells = [Cell(), Cell()]
        if clean:
            cells = [
                accuracy_cell(clean[0], series),
                measured_cell(clean[0], series, member_accuracy),
            ]
        cells += [model_cell(series, partial(measure, key), 3) for key in MEASURES.values()]
        rows.append(Row([series_cell(series), *cells]))
    columns = [Cell(name) for name in ("Defense", "Ensemble (%)", "Mean member (%)", *MEASURES)]
    caption = f"The members on clean images of {scope.name}."
    note = (
        "Confidence is a member's probability for the true class. The cosines are means over "
        "pairs of members' input gradients: 1 is aligned and 0 orthogonal."
    )
    return scope_table(scope, "members", caption, columns, rows, [note])


def transfer_figure(scope: Scope) -> Figure:
    # Without an image that every member gets right there is no rate to draw.
    maps = [
        (series, protocol, attacked)
        for series, protocol, seeds in seed_groups(scope, TransferMatrix)
        if (attacked := [matrix for matrix in seeds if matrix.attacked])
    ]
    protocols = {protocol for _, protocol, _ in maps}
    common = f" ({protocols.pop()})" if len(protocols) == 1 else ""
    return scope_figure(
        scope,
        "transfer",
        f"The transfer matrix on {scope.name}{common}: the accuracy (%) of each member under PGD "
        "on another.",
        [
            heat_map(series.name if common else f"{series.name}: {protocol}", series, seeds)
            for series, protocol, seeds in maps
        ],
        ["Only images that every member gets right are attacked. Lighter cells transfer less."],
    )


def heat_map(title: str, series: Series, seeds: Sequence[TransferMatrix]) -> HeatMap:
    accuracy = np.mean([1 - np.array(m.fooled) / m.attacked for m in seeds], axis=0)
    values = (100 * accuracy).round(6).tolist()
    about = replace(about_attack(TRANSFER_MATRIX, None, seeds[0].eps), defense=(series.key,))
    labels, footnotes = ("Tested on member", "Made on member"), result_footnotes(series, seeds)
    return HeatMap(title, *labels, values, footnotes, about, Evidence(tuple(m.id for m in seeds)))
