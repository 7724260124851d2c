"""Accuracy against ε, for the attacks that ran at several budgets."""

from collections.abc import Sequence
from itertools import pairwise

from reports.analysis.grouping import Condition, Scope, Series, grouped
from reports.model.figure import Curve, Figure, Plot, limited
from reports.model.section import Section
from reports.records.sealed import digest
from reports.sections.cells import accuracy_cell, clean_cell, data_footnotes, leading, leading_note
from reports.text import NORMS, budget, counted

PANELS, MOST_TICKS = 12, 5


def section(scopes: Sequence[Scope]) -> Section:
    intro = (
        "Accuracy should fall towards zero as the budget grows. Where it levels off, the attack "
        "may be failing."
    )
    figures = [budget_figure(scope) for scope in scopes]
    return Section("budgets", "Accuracy against ε", intro, limited(figures, PANELS))


def budget_figure(scope: Scope) -> Figure:
    bounded = (condition for condition in scope.conditions if condition.threat)
    sweeps = grouped(
        bounded,
        lambda c: (
            c.first.attack,
            c.first.suite,
            digest(c.first.settings),
            c.first.norm,
            tuple(c.first.indices),
        ),
    )
    return Figure(
        f"budgets-{scope.slug}",
        f"Accuracy against the budget on {scope.name}.",
        [budget_plot(scope, sweep) for sweep in sweeps.values() if len(sweep) > 1],
        [
            "ε = 0 is clean accuracy on the same images. Bars are 95% intervals.",
            *leading_note(scope.series),
        ],
        data_footnotes(scope.data),
    )


def budget_plot(scope: Scope, sweep: Sequence[Condition]) -> Plot:
    """`sweep` is one attack on the same images, by rising ε."""
    first = sweep[0].first
    present = [series for series in scope.series if any(series in c.results for c in sweep)]
    budgets = [0.0, *(condition.first.eps or 0 for condition in sweep)]
    legible = all(b - a >= budgets[-1] / MOST_TICKS for a, b in pairwise(budgets))
    return Plot(
        f"{sweep[0].name}, {counted(first.images, 'image')}",
        f"ε ({NORMS[first.norm or 'linf']})",
        "Accuracy (%)",
        [_curve(series, [c for c in sweep if series in c.results]) for series in leading(present)],
        x_ticks=[(eps, budget(eps)) for eps in budgets] if legible else (),
        from_zero=True,
    )


def _curve(series: Series, sweep: Sequence[Condition]) -> Curve:
    cells = [clean_cell(sweep[0], series), *(accuracy_cell(c, series) for c in sweep)]
    return Curve(
        series.name,
        series.style,
        [0.0, *(condition.first.eps or 0 for condition in sweep)],
        [cell.value or 0 for cell in cells],
        [cell.interval for cell in cells if cell.interval],
        footnotes=tuple(dict.fromkeys(footnote for cell in cells for footnote in cell.footnotes)),
    )
