"""The answer: defenses ranked by the worst case, and whether their differences are real."""

from dataclasses import replace

from reports.cells import (
    accuracy_cell,
    count_cell,
    data_marks,
    scope_notes,
    series_cell,
    share_cell,
)
from reports.grouping import Condition, Scope, Series
from reports.statistics import Comparison, clean_accuracy, compare
from reports.table import Cell, Row, Table, best_in_bold
from reports.text import budget, counted, file_names

GAP_NOTE = "Gaps are in points, tested in pairs on the same images; p ≥ 0.05 is within noise."


def ranking_tables(scope: Scope) -> list[Table]:
    rankings = scope.rankings
    firsts = [condition.first for condition in rankings]
    wishes = [f"{first.suite}-{first.norm}-{budget(first.eps or 0)}" for first in firsts]
    names = file_names(wishes, [(f.suite, f.eps, f.settings, f.indices) for f in firsts])
    return [
        _ranking_table(f"ranking-{scope.slug}-{name}", scope, condition)
        for name, condition in zip(names, rankings, strict=True)
    ]


def _ranking_table(name: str, scope: Scope, condition: Condition) -> Table:
    ranked = condition.ranked()
    scores = [condition.accuracy(series) for series in ranked]
    worst = [accuracy_cell(condition, series) for series in ranked]
    columns = {
        "#": [count_cell(scores.index(score) + 1) for score in scores],
        "Defense": [series_cell(series) for series in ranked],
        "Worst case": best_in_bold(worst),
        "95% interval": [
            Cell(interval=cell.interval, style=s.style)
            for cell, s in zip(worst, ranked, strict=True)
        ],
        "Clean": best_in_bold([clean_cell(condition, series) for series in ranked]),
    }
    if len(ranked) > 1:
        columns["Gap to first"] = [Cell(), *(_gap(condition, s, ranked[0]) for s in ranked[1:])]
    if len(ranked) > 2:
        pairs = zip(ranked[1:], ranked, strict=False)
        columns["Gap to previous"] = [Cell(), *(_gap(condition, *pair) for pair in pairs)]
    if any(len(results) > 1 for results in condition.results.values()):
        columns["Seeds"] = [count_cell(len(condition.results[series])) for series in ranked]
    return Table(
        name,
        f"Worst-case accuracy (%) on {counted(condition.first.images, 'image')} of {scope.name} "
        f"at {condition.threat}, under {condition.detail}.",
        [Cell(header) for header in columns],
        [Row(cells) for cells in zip(*columns.values(), strict=True)],
        row_headers=2,
        notes=scope_notes(scope) + [GAP_NOTE] * (len(ranked) > 1),
        marks=data_marks(scope.data),
    )


def clean_cell(condition: Condition, series: Series) -> Cell:
    """Clean accuracy on the images of this condition, which its attack's caveats do not touch."""
    return replace(share_cell(condition, series, clean_accuracy), marks=())


def _gap(condition: Condition, series: Series, other: Series) -> Cell:
    comparison = compare(condition.results[series], condition.results[other])
    detail = "within noise" if comparison.within_noise else p_value(comparison)
    return Cell(value=round(100 * comparison.difference, 9) + 0.0, detail=detail)


def p_value(comparison: Comparison) -> str:
    return "p < 0.001" if comparison.p < 0.001 else f"p = {comparison.p:.3f}"


def verdict(scope: Scope, condition: Condition) -> str:
    """A ranking in a sentence or two, with its caveats."""
    best, *others = condition.ranked()
    cell = accuracy_cell(condition, best)
    text = (
        f"On {counted(condition.first.images, 'image')} of {scope.name} at {condition.threat}, "
        f"{best.name} keeps {cell.main}% in the worst case"
    )
    if others:
        lead = compare(condition.results[best], condition.results[others[0]])
        gap = f"{100 * lead.difference:.1f} points ahead of"
        tied = condition.accuracy(best) == condition.accuracy(others[0])
        text += f", {'level with' if tied else gap} {others[0].name}"
        if not tied:
            text += f": {'within' if lead.within_noise else 'more than'} noise ({p_value(lead)})"
    marks = [*data_marks(scope.data), *cell.marks]
    caveats = f" Mind the caveats: {', '.join(mark.name for mark in marks)}." if marks else ""
    return f"{text}.{caveats}"
