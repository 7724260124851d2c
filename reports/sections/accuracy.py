"""Every attack against every defense, in the paper's layout."""

from collections.abc import Sequence
from dataclasses import replace

from reports.analysis.grouping import Scope
from reports.model.section import Section
from reports.model.table import Cell, Row, Table, best_in_bold
from reports.records import CLEAN, WORST_CASE
from reports.sections.cells import (
    CONDITION_COLUMNS,
    accuracy_cell,
    condition_cells,
    count_cell,
    scope_table,
    series_cell,
)


def section(scopes: Sequence[Scope]) -> Section:
    intro = (
        "An image counts only if it is right both clean and under attack. Each row holds one "
        "attack on the same images, with its best result in bold."
    )
    tables = [accuracy_table(scope) for scope in scopes if scope.conditions]
    return Section("accuracy", "Every attack", intro, tables)


def accuracy_table(scope: Scope) -> Table:
    rows, previous = [], CLEAN
    for condition in scope.conditions:
        attack = condition.first.attack
        cells = best_in_bold([accuracy_cell(condition, series) for series in scope.series])
        starts_block = attack != previous and previous in (CLEAN, WORST_CASE)
        rows.append(Row(condition_cells(condition) + cells, attack == WORST_CASE, starts_block))
        previous = attack
    if any(len(series.models) > 1 for series in scope.series):
        seeds = [count_cell(len(series.models)) for series in scope.series]
        rows.append(Row([Cell("seeds"), Cell(), Cell(), *seeds], rule_above=True))
    notes = []
    if any(condition.threat for condition in scope.conditions):
        mixed = any(c.threat and c.first.norm == "l2" for c in scope.conditions)
        notes.append("ε is an L∞ budget" + (" unless it says L2." if mixed else "."))
    caption = f"Accuracy (%) on {scope.name}, clean and under attack."
    columns = [*CONDITION_COLUMNS, *map(series_cell, scope.series)]
    table = scope_table(scope, "accuracy", caption, columns, rows, notes)
    return replace(table, row_headers=len(CONDITION_COLUMNS))
