"""How each class fares under the leading worst case."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from reports.analysis.grouping import Condition, Scope
from reports.analysis.statistics import scores, vulnerability, vulnerability_by_target
from reports.model.section import Section
from reports.model.table import Cell, Row, Table
from reports.records import Result
from reports.sections.cells import (
    about_condition,
    averaged,
    count_cell,
    measured_cell,
    scope_table,
    series_cell,
)

MOST_OPEN_ROWS = 21


def section(scopes: Sequence[Scope]) -> Section:
    intro = "A mean can hide a class that a defense gives up, or one that every attack leads to."
    tables = []
    for scope in (scope for scope in scopes if scope.rankings):
        leading = next(iter(scope.rankings))
        about = replace(about_condition(leading), dataset=(scope.slug,))
        for table in (_by_true_class(scope, leading), _by_target_class(scope, leading)):
            tables.append(replace(table, folded=len(table.rows) > MOST_OPEN_ROWS, about=about))
    return Section("classes", "Classes", intro, tables)


def _by_true_class(scope: Scope, condition: Condition) -> Table:
    images = Counter(condition.first.labels)

    def accuracies(result: Result) -> dict[int, float]:
        right = np.bincount(result.labels, scores(result))
        return {label: float(right[label]) / count for label, count in images.items()}

    headers = {k: [Cell(scope.data.class_names[k]), count_cell(images[k])] for k in sorted(images)}
    total = [Cell("all classes"), count_cell(images.total())]
    columns, rows = _grid(scope, condition, total, lambda r: r.accuracy, headers, accuracies)
    caption = f"Accuracy (%) by true class on {scope.name} under {condition.title}."
    table = scope_table(scope, "classes", caption, [Cell("Class"), Cell("Images"), *columns], rows)
    return replace(table, row_headers=2)


def _by_target_class(scope: Scope, condition: Condition) -> Table:
    headers = {target: [Cell(name)] for target, name in enumerate(scope.data.class_names)}
    total = [Cell("all classes")]
    columns, rows = _grid(scope, condition, total, vulnerability, headers, vulnerability_by_target)
    caption = f"Vulnerability Vr (%) on {scope.name} under {condition.title}. Lower is better."
    note = "Vr is the share of all images that are right when clean and wrong under attack."
    return scope_table(scope, "vulnerability", caption, [Cell("Taken for"), *columns], rows, [note])


def _grid(
    scope: Scope,
    condition: Condition,
    total: Sequence[Cell],
    read_total: Callable[[Result], float],
    headers: dict[int, list[Cell]],
    read_classes: Callable[[Result], dict[int, float]],
) -> tuple[list[Cell], list[Row]]:
    """A column for each series, with the total first and then each class."""
    present = [series for series in scope.series if series in condition.results]
    lines = {label: list(cells) for label, cells in headers.items()}
    totals = [measured_cell(condition, s, lambda result: 100 * read_total(result)) for s in present]
    for series, overall in zip(present, totals, strict=True):
        results = condition.results[series]
        seeds, ids = list(map(read_classes, results)), [result.id for result in results]
        for label, line in lines.items():
            cell = averaged((100 * seed.get(label, 0) for seed in seeds), records=ids)
            line.append(replace(cell, footnotes=overall.footnotes))
    rows = [Row(line, rule_above=place == 0) for place, line in enumerate(lines.values())]
    return list(map(series_cell, present)), [Row([*total, *totals], headline=True), *rows]
