"""Every attack against every defense, in the paper's layout."""

from reports.cells import (
    CONDITION_COLUMNS,
    accuracy_cell,
    condition_cells,
    count_cell,
    data_marks,
    scope_notes,
    series_cell,
)
from reports.grouping import Scope
from reports.records import CLEAN, WORST_CASE
from reports.table import Cell, Row, Table, best_in_bold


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
    notes = scope_notes(scope)
    if any(condition.threat for condition in scope.conditions):
        mixed = any(c.threat and c.first.norm == "l2" for c in scope.conditions)
        notes.append("ε is an L∞ budget" + (" unless it says L2." if mixed else "."))
    return Table(
        f"accuracy-{scope.slug}",
        f"Accuracy (%) on {scope.name}, clean and under attack.",
        [*CONDITION_COLUMNS, *map(series_cell, scope.series)],
        rows,
        row_headers=len(CONDITION_COLUMNS),
        notes=notes,
        marks=data_marks(scope.data),
    )
