"""How the models fail: towards which classes, to which attack, and at what distance."""

from collections.abc import Sequence
from dataclasses import replace

from reports.analysis.grouping import Condition, Scope, Series
from reports.analysis.statistics import vulnerability, vulnerability_by_target
from reports.model.section import Section
from reports.model.table import Cell, Row, Table
from reports.records import CLEAN, Result
from reports.sections.cells import (
    CONDITION_COLUMNS,
    averaged,
    condition_cells,
    measured_cell,
    scope_table,
    series_cell,
)
from reports.text import counted

MOST_OPEN_ROWS = 21


def section(scopes: Sequence[Scope]) -> Section:
    intro = (
        "The vulnerability Vr is the share of images that are right when clean and wrong under "
        "attack. By target class, it counts those that were taken for that class."
    )
    tables = [
        table
        for scope in scopes
        for table in (*_vulnerability(scope), _first_to_break(scope), _distortion(scope))
        if table.rows
    ]
    items = [replace(table, folded=len(table.rows) > MOST_OPEN_ROWS) for table in tables]
    return Section("vulnerability", "Vulnerability", intro, items)


def _vulnerability(scope: Scope) -> list[Table]:
    """Under the leading worst case; the rows of `bench results` have it for every attack."""
    if not scope.rankings:
        return []
    condition = scope.rankings[0]
    ranked = condition.ranked()
    total = [measured_cell(condition, s, lambda r: 100 * vulnerability(r)) for s in ranked]
    shares = [[vulnerability_by_target(r) for r in condition.results[s]] for s in ranked]
    rows = [Row([Cell("all classes"), *total], headline=True)]
    for target, name in enumerate(scope.data.class_names):
        cells = [
            replace(
                averaged(100 * seed.get(target, 0) for seed in seeds), footnotes=overall.footnotes
            )
            for seeds, overall in zip(shares, total, strict=True)
        ]
        rows.append(Row([Cell(name), *cells], rule_above=target == 0))
    caption = f"Vulnerability Vr (%) on {scope.name} under {condition.title}. Lower is better."
    columns = [Cell("Taken for"), *map(series_cell, ranked)]
    return [scope_table(scope, "vulnerability", caption, columns, rows)]


def _first_to_break(scope: Scope) -> Table:
    def share(condition: Condition, series: Series, attack: str) -> Cell:
        return measured_cell(
            condition, series, lambda r: 100 * r.broken_by.get(attack, 0) / r.images
        )

    rows = []
    for condition in scope.rankings:
        results = [result for seeds in condition.results.values() for result in seeds]
        attacks = dict.fromkeys(attack for result in results for attack in result.broken_by)
        for place, attack in enumerate(attacks if len(attacks) > 1 else ()):
            suite, *threat = condition_cells(condition)
            headers = [Cell(suite.detail), *threat, Cell(attack)]
            cells = [share(condition, series, attack) for series in scope.series]
            rows.append(Row(headers + cells, rule_above=place == 0))
    caption = f"Images of {scope.name} (%) that each attack of a suite was the first to break."
    columns = [
        Cell("Suite"),
        *CONDITION_COLUMNS[1:],
        Cell("Attack"),
        *map(series_cell, scope.series),
    ]
    return replace(scope_table(scope, "first-to-break", caption, columns, rows), row_headers=4)


def _distortion(scope: Scope) -> Table:
    def distance(result: Result) -> float | None:
        return result.distortion

    unbounded = [c for c in scope.conditions if c.first.eps is None and c.first.attack != CLEAN]
    rows = [
        Row([series_cell(series), *(measured_cell(c, series, distance, 3) for c in unbounded)])
        for series in scope.series
        if any(series in condition.results for condition in unbounded)
    ]
    caption = f"Median L2 distance of the images of {scope.name} that an unbounded attack broke."
    columns = [Cell(c.name, counted(c.first.images, "image")) for c in unbounded]
    notes = ["A cell is empty if the attack broke no image, or did not run."]
    return scope_table(scope, "distortion", caption, [Cell("Defense"), *columns], rows, notes)
