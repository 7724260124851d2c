"""Accuracy against ε: at every budget for `curve`, and for the attacks that ran at several."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np

from reports.analysis.checks import best_known
from reports.analysis.grouping import Condition, Scope, Series, attack_names, grouped
from reports.analysis.statistics import mean
from reports.model.figure import Curve, Figure, Plot
from reports.model.section import Section
from reports.model.table import About, Cell, Evidence
from reports.sections.cells import (
    LOWERED,
    about_series,
    accuracy_cell,
    averaged,
    clean_cell,
    is_repeat,
    result_footnotes,
    scope_figure,
    series_curve,
    with_interval,
)
from reports.text import NORMS, budget, counted

MOST_TICKS, POINTS = 6, 100
NOTE = (
    "ε = 0 is clean accuracy on the same images. An image that broke at a smaller ε stays broken. "
    "Bars are 95% intervals."
)


def section(scopes: Sequence[Scope]) -> Section:
    intro = (
        "Accuracy should fall towards zero as the budget grows. Where it levels off, the attack "
        "may be failing."
    )
    figures = [make(scope) for scope in scopes for make in (_whole_curves, budget_figure)]
    return Section("budgets", "Accuracy against ε", intro, figures, view="Curves")


def budget_figure(scope: Scope) -> Figure:
    drawn = (c for c in scope.conditions if c.threat and len(c.sweep) > 1)
    panels = []
    for sweep in grouped(
        (c for c in drawn if not is_repeat(c, scope)), lambda c: c.sweep[0]
    ).values():
        first = sweep[0].first
        curves = [
            curve_against_eps(series, valid, scope.conditions)
            for series in scope.series
            if (valid := [c for c in sweep if series in c.results and not c.invalid(series)])
        ]
        title = f"{sweep[0].name}, {counted(first.images, 'image')}"
        about = About(attack=attack_names(first.method, first.suite))
        panels += [budget_plot(title, first.norm, curves, about)] if curves else []
    caption = f"Accuracy against the budget on {scope.name}."
    return scope_figure(scope, "budgets", caption, panels, [NOTE])


def budget_plot(title: str, norm: str | None, curves: Sequence[Curve], about: About) -> Plot:
    budgets = sorted({x for curve in curves for x in curve.x})
    legible = all(b - a >= budgets[-1] / MOST_TICKS for a, b in pairwise(budgets))
    return Plot(
        title,
        f"ε ({NORMS[norm or 'linf']})",
        "Accuracy (%)",
        curves,
        x_ticks=[(eps, budget(eps)) for eps in budgets] if legible else (),
        from_zero=True,
        about=about,
    )


def curve_against_eps(
    series: Series, sweep: Sequence[Condition], among: Sequence[Condition]
) -> Curve:
    """`sweep` is one attack on the same images, by rising ε. See `clean_cell` for `among`."""
    cells = [clean_cell(sweep[0], series, among), *(_still_standing(c, series) for c in sweep)]
    # A mean could rise yet, where a larger budget has other seeds.
    cells = list(accumulate(cells, _lower))
    budgets = [condition.first.eps or 0 for condition in sweep]
    curve = series_curve(series, [0.0, *budgets], cells)
    return replace(curve, budgets=["", *map(budget, budgets)])


def _lower(last: Cell, new: Cell) -> Cell:
    return min(new, last, key=lambda cell: cell.value or 0)


def _still_standing(condition: Condition, series: Series) -> Cell:
    own, results = accuracy_cell(condition, series), condition.results[series]
    if condition.first.is_worst_case:  # It counts the smaller budgets already.
        return replace(own, footnotes=tuple(f for f in own.footnotes if f != LOWERED))
    swept = [result for c in condition.sweep for result in c.results.get(series, [])]
    known = [best_known(r, [other for other in swept if other.model == r.model]) for r in results]
    if not (earlier := [record for each in known for record in each.records]):
        return own
    note = "Less the images that broke at a smaller ε."
    evidence = Evidence((*(result.id for result in results), *earlier), note=note)
    cell = averaged(100 * each.result.accuracy for each in known)
    cell = replace(cell, evidence=evidence, footnotes=own.footnotes)
    return with_interval(cell, condition.first.images)


def _whole_curves(scope: Scope) -> Figure:
    panels = []
    for condition in (c for c in scope.conditions if c.first.distances and c.ranked()):
        first, ranked = condition.first, condition.ranked()
        found = [[d for r in condition.results[s] for d in r.distances if d] for s in ranked]
        # The last few images break far out, and would squeeze the rest against the axis.
        end = max((float(np.quantile(each, 0.95)) for each in found if each), default=1)
        budgets = np.linspace(0, end, POINTS + 1).tolist()
        curves = [_whole_curve(condition, s, budgets) for s in scope.series if s in ranked]
        title = f"{condition.name}, {counted(first.images, 'image')}"
        panels.append(budget_plot(title, first.norm, curves, About(attack=(first.method,))))
    note = "An image stands at every ε below the smallest at which the attack broke it."
    return scope_figure(
        scope, "curve", f"Accuracy at every budget on {scope.name}.", panels, [note]
    )


def _whole_curve(condition: Condition, series: Series, budgets: Sequence[float]) -> Curve:
    results = condition.results[series]
    return Curve(
        series.name,
        series.style,
        budgets,
        [mean([100 * r.correct_at(eps) / r.images for r in results]) for eps in budgets],
        footnotes=result_footnotes(series, results),
        about=about_series(series),
        evidence=[Evidence(tuple(result.id for result in results))],
        markers=False,
    )
