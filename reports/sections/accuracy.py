"""Every attack against every defense, in the paper's layout, and what each attack did and cost."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from reports.analysis.grouping import Condition, Scope, Series
from reports.model.section import TRUST, Section
from reports.model.table import Cell, Row, Table, best_in_bold
from reports.records import CLEAN, WORST_CASE, Result
from reports.sections.cells import (
    CONDITION_COLUMNS,
    accuracy_cell,
    condition_cells,
    count_cell,
    is_repeat,
    measured_cell,
    scope_table,
    series_cell,
)
from reports.sections.ranking import no_worst_case
from reports.sections.terms import REPAIRS
from reports.text import NORMS, counted


def section(scopes: Sequence[Scope]) -> Section:
    intro = (
        "An image counts only if it is right both clean and under attack. Compare two attacks "
        "only where they had the same number of images."
    )
    every_attack = partial(accuracy_table, with_seeds=True)
    parts = every_attack, repairs_table, _first_to_break, distance_table, _passes
    tables = [make(scope) for scope in scopes for make in parts]
    return Section("accuracy", "Every attack", intro, tables, view=TRUST)


def accuracy_table(scope: Scope, *, with_seeds: bool = False) -> Table:
    """A last row counts the seeds, if there are several or it is asked for."""
    rows, previous = [], CLEAN
    # A curve searches until every image breaks, so its accuracy says nothing.
    for condition in (c for c in scope.conditions if not c.first.distances):
        attack, headers = condition.first.attack, condition_cells(condition)
        cells = best_in_bold([accuracy_cell(condition, series) for series in scope.series])
        starts_block = attack != previous and previous in (CLEAN, WORST_CASE)
        if not is_repeat(condition, scope):
            rows.append(Row(headers + cells, condition.first.is_worst_case, starts_block))
            previous = attack
    if rows and (with_seeds or any(len(series.models) > 1 for series in scope.series)):
        seeds = [count_cell(len(series.models)) for series in scope.series]
        rows.append(Row([Cell("seeds"), Cell(), Cell(), *seeds], rule_above=True))
    notes = []
    if any(condition.threat for condition in scope.conditions):
        mixed = any(c.threat and c.first.norm != "linf" for c in scope.conditions)
        notes.append("ε is an L∞ budget" + (" unless it names another norm." if mixed else "."))
    notes += no_worst_case(scope, scope.series)
    caption = f"Accuracy (%) on {scope.name}, clean and under attack."
    return _by_condition(scope, "accuracy", caption, rows, notes)


def distance_table(scope: Scope) -> Table:
    def distance(result: Result) -> float | None:
        return result.median_distance if result.distances else result.distortion

    def heading(condition: Condition) -> Cell:
        first = condition.first
        norm = NORMS[first.norm if first.distances and first.norm else "l2"]
        facts = dict.fromkeys([condition.detail, norm, counted(first.images, "image")])
        return replace(condition_cells(condition)[0], detail=", ".join(filter(None, facts)))

    unbounded = [c for c in scope.conditions if c.first.eps is None and c.first.attack != CLEAN]
    rows = [
        Row([series_cell(series), *(measured_cell(c, series, distance, 4) for c in unbounded)])
        for series in scope.series
        if any(series in condition.results for condition in unbounded)
    ]
    notes = []
    if any(condition.first.distances for condition in unbounded):
        notes.append("For curve it is of all images: the ε at which accuracy falls to a half.")
    if not all(condition.first.distances for condition in unbounded):
        notes.append("An attack without a budget counts only the images that it broke, if any.")
    caption = f"The median distance at which an image of {scope.name} breaks."
    columns = [Cell("Defense"), *map(heading, unbounded)]
    return replace(scope_table(scope, "distortion", caption, columns, rows, notes), folded=True)


def repairs_table(scope: Scope) -> Table:
    """A row for each repair that broke an image. A suite stands for its attacks' own rows."""

    def count(condition: Condition, series: Series, name: str) -> Cell:
        digits = int(len(series.models) > 1)
        return measured_cell(condition, series, lambda result: result.repairs.get(name), digits)

    rows, notes, seen = [], [], set()
    for condition in scope.conditions:
        results = [result for seeds in condition.results.values() for result in seeds]
        for name in dict.fromkeys(name for r in results for name, n in r.repairs.items() if n):
            cells = [count(condition, series, name) for series in scope.series]
            if (line := (name, condition.threat, *(cell.value for cell in cells))) not in seen:
                seen.add(line)
                attack, *threat = condition_cells(condition)
                heading = replace(attack, text=name, detail=condition.first.suite or attack.text)
                rows.append(Row([heading, *threat, *cells]))
                notes += [f"{name}: {REPAIRS[name]}"] if name in REPAIRS else []
    if any(each.first.distances and each.first.repairs for each in scope.conditions):
        notes.append("For curve, the count is of images that broke at a clearly smaller ε.")
    caption = f"Images of {scope.name} that fell only after the attack had adapted, by the repair."
    table = _by_condition(scope, "repairs", caption, rows, list(dict.fromkeys(notes)))
    return replace(table, columns=[Cell("Repair"), *table.columns[1:]])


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
            stage = replace(suite, text=attack, detail="" if "+" in suite.detail else suite.detail)
            cells = [share(condition, series, attack) for series in scope.series]
            rows.append(Row([stage, *threat, *cells], rule_above=place == 0))
    caption = f"Images of {scope.name} (%) that each attack of a suite was the first to break."
    return replace(_by_condition(scope, "first-to-break", caption, rows), folded=True)


def _passes(scope: Scope) -> Table:
    def per_image(result: Result) -> float | None:
        return None if result.passes is None else result.passes / result.images

    rows = []
    for condition in (c for c in scope.conditions if not is_repeat(c, scope)):
        cells = [measured_cell(condition, series, per_image, 0) for series in scope.series]
        if any(cell.number for cell in cells):
            rows.append(Row(condition_cells(condition) + cells))
    caption = f"The attacks' cost on {scope.name}, in passes through the ensemble for each image."
    return replace(_by_condition(scope, "passes", caption, rows), folded=True)


def _by_condition(
    scope: Scope, kind: str, caption: str, rows: Sequence[Row], notes: Sequence[str] = ()
) -> Table:
    """Attacks down and defenses across, without the defenses that have no number."""
    columns, headers = [*CONDITION_COLUMNS, *map(series_cell, scope.series)], len(CONDITION_COLUMNS)
    table = replace(scope_table(scope, kind, caption, columns, rows, notes), row_headers=headers)
    return table.select([i for i in range(len(columns)) if i < headers or table.numeric(i)])
