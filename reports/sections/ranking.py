"""The answer: defenses ranked by the worst case, and whether their differences are real."""

from collections.abc import Sequence
from dataclasses import replace

from reports.analysis.grouping import Condition, Scope, Series
from reports.analysis.statistics import PairedTest, compare
from reports.model.figure import Curve, Figure, Plot, limited
from reports.model.section import Section
from reports.model.table import Cell, Row, Table, best_in_bold
from reports.sections.cells import (
    accuracy_cell,
    clean_cell,
    count_cell,
    data_footnotes,
    leading,
    leading_note,
    scope_table,
    series_cell,
)
from reports.text import budget, counted, file_names

PANELS, FIGURES, OPEN_TABLES = 12, 6, 4
INTRO = (
    "The worst case counts the images that survive every attack of a suite. Only results of the "
    "same suite, budget and images are ranked together. A stronger attack can only lower it."
)
CLEAN_NOTE = "Clean accuracy is on the same images."
GAP_NOTE = "Gaps are in points, from a paired test; p ≥ 0.05 counts as within noise."


def section(scopes: Sequence[Scope]) -> Section:
    ranked = [scope for scope in scopes if scope.rankings]
    figures = limited([_tradeoff_figure(scope) for scope in ranked], PANELS, FIGURES)
    items: list[Table | Figure] = []
    for place, scope in enumerate(ranked):
        first, *others = ranking_tables(scope)
        items += [first, *figures[place : place + 1]]
        items += [replace(table, folded=len(others) >= OPEN_TABLES) for table in others]
    messages = [_verdict(scope, scope.rankings[0]) for scope in ranked] or [
        "There is no worst case to rank yet. Run a bounded attack, as in: bench run --attack pgd"
    ]
    return Section("ranking", "Ranking", INTRO, items, messages)


def ranking_tables(scope: Scope, *, brief: bool = False) -> list[Table]:
    """One for each worst case. A brief one has only the columns that fit a terminal."""
    rankings = scope.rankings
    firsts = [condition.first for condition in rankings]
    wishes = [f"{first.norm}-{budget(first.eps or 0)}-{first.suite}" for first in firsts]
    identities = [(f.suite, f.revision, f.eps, f.settings, f.indices) for f in firsts]
    names = file_names(wishes, identities)
    return [
        replace(_ranking_table(scope, condition, brief), name=f"ranking-{scope.slug}-{name}")
        for name, condition in zip(names, rankings, strict=True)
    ]


def _ranking_table(scope: Scope, condition: Condition, brief: bool) -> Table:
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
    if len(ranked) > 2 and not brief:
        pairs = zip(ranked[1:], ranked, strict=False)
        columns["Gap to previous"] = [Cell(), *(_gap(condition, *pair) for pair in pairs)]
    if not brief and any(len(results) > 1 for results in condition.results.values()):
        columns["Seeds"] = [count_cell(len(condition.results[series])) for series in ranked]
    caption = (
        f"Worst-case accuracy (%) on {counted(condition.first.images, 'image')} of {scope.name} "
        f"at {condition.threat}, under {condition.detail}."
    )
    rows = [Row(cells) for cells in zip(*columns.values(), strict=True)]
    notes = [CLEAN_NOTE] + [GAP_NOTE] * (len(ranked) > 1)
    table = scope_table(scope, "ranking", caption, list(map(Cell, columns)), rows, notes)
    return replace(table, row_headers=2)


def _tradeoff_figure(scope: Scope) -> Figure:
    panels = [
        Plot(
            f"{condition.detail}, {condition.threat}, {counted(condition.first.images, 'image')}",
            "Clean accuracy (%)",
            "Worst-case accuracy (%)",
            [_point(condition, series) for series in leading(condition.ranked())],
            from_zero=True,
            least_x_span=10,
        )
        for condition in scope.rankings
    ]
    caption = f"Clean against worst-case accuracy on {scope.name}."
    notes = ["Up and to the right is better. Bars are 95% intervals.", *leading_note(scope.series)]
    return Figure(f"tradeoff-{scope.slug}", caption, panels, notes, data_footnotes(scope.data))


def _point(condition: Condition, series: Series) -> Curve:
    clean, worst = clean_cell(condition, series), accuracy_cell(condition, series)
    x, y, bars = [clean.value or 0], [worst.value or 0], [worst.interval or (0, 0)]
    return Curve(series.name, series.style, x, y, bars, footnotes=worst.footnotes)


def _gap(condition: Condition, series: Series, other: Series) -> Cell:
    comparison = compare(condition.results[series], condition.results[other])
    detail = "within noise" if comparison.within_noise else _p_value(comparison)
    return Cell(value=round(100 * comparison.difference, 9) + 0.0, detail=detail)


def _p_value(comparison: PairedTest) -> str:
    return "p < 0.001" if comparison.p < 0.001 else f"p = {comparison.p:.3f}"


def _verdict(scope: Scope, condition: Condition) -> str:
    """A ranking in a sentence or two, with its caveats."""
    best, *others = condition.ranked()
    cell = accuracy_cell(condition, best)
    text = (
        f"On {counted(condition.first.images, 'image')} of {scope.name} at {condition.threat}, "
        f"{best.name} keeps {cell.main}% in the worst case ({condition.detail})"
    )
    if others:
        lead = compare(condition.results[best], condition.results[others[0]])
        gap = f"{100 * lead.difference:.1f} points ahead of"
        tied = condition.accuracy(best) == condition.accuracy(others[0])
        text += f", {'level with' if tied else gap} {others[0].name}"
        if not tied:
            text += f": {'within' if lead.within_noise else 'more than'} noise ({_p_value(lead)})"
    compared = [accuracy_cell(condition, series) for series in (best, *others[:1])]
    footnotes = dict.fromkeys(
        [*data_footnotes(scope.data), *(m for c in compared for m in c.footnotes)]
    )
    caveats = (
        f" Caveats: {', '.join(footnote.name for footnote in footnotes)}." if footnotes else ""
    )
    return f"{text}.{caveats}"
