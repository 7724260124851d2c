"""The answer: defenses ranked by the worst case, and whether their differences are real."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from reports.analysis.grouping import Condition, Scope, Series, under_their_defense
from reports.analysis.statistics import PairedTest, compare
from reports.model.figure import Figure, Plot
from reports.model.section import BEST, Section
from reports.model.table import About, Cell, Footnote, Gap, Ranking, Row, Table, best_in_bold
from reports.sections.cells import (
    SHORTENED,
    WARNED,
    about_condition,
    accuracy_cell,
    best_known_cell,
    clean_cell,
    count_cell,
    scope_figure,
    scope_table,
    series_cell,
    series_curve,
)
from reports.sections.terms import in_levels, terms_table
from reports.text import budget, counted

NOTHING = "Only a worst case is ranked, and none is here. To get one: bench run --attack fast"
CLEAN_NOTE = "Clean accuracy is on the same images."
GAP_NOTE = "Gaps are in points, from a paired test; p ≥ 0.05 counts as within noise."
VARIANT_NOTE = "Variants follow their defense, and take no rank."
CAVEATS = {
    SHORTENED: "The attacks were shortened, so the figure is too high.",
    WARNED: "The figure carries a warning.",
}
ONE_SEED = Footnote(
    "°", "one seed", "a side was trained once, so the gap is between weights, and not methods."
)


def section(scopes: Sequence[Scope]) -> Section:
    items: list[Table | Figure] = []
    for scope in scopes:
        if scope.rankings:
            items += [*ranking_tables(scope), *_tradeoff_figures(scope), terms_table(scope)]
    return Section("ranking", "Ranking", "", items, view=BEST, otherwise=NOTHING)


def ranking_tables(scope: Scope, *, brief: bool = False) -> list[Table]:
    """One for each worst case. A brief one has only the columns that fit a terminal."""
    return [_ranking_table(scope, condition, brief) for condition in scope.rankings]


def _ranking_table(scope: Scope, condition: Condition, brief: bool) -> Table:
    ranked, ranking = condition.ranked(), _ranking(scope, condition)
    heads = [series for series in ranked if series.parent not in ranked]
    listed = under_their_defense(ranked, list(condition.results))
    listed += [series for series in condition.results if series not in ranked]
    scores = [condition.accuracy(series) for series in heads]
    ranks = {s: count_cell(scores.index(score) + 1) for s, score in zip(heads, scores, strict=True)}
    gaps = ranking.gaps[heads[0].key] if heads else {}
    worst = [accuracy_cell(condition, series) for series in listed]
    columns = {
        "#": [ranks.get(series, Cell()) for series in listed],
        "Defense": [series_cell(series) for series in listed],
        "Worst case": best_in_bold(worst),
        "Best known": [best_known_cell(condition, series) for series in listed],
        "95% interval": [Cell(interval=cell.interval, evidence=cell.evidence) for cell in worst],
        "Clean": best_in_bold([clean_cell(condition, s, scope.conditions) for s in listed]),
        "Gap to first": [gaps[s.key].cell if s.key in gaps else Cell() for s in listed],
        "Seeds": [] if brief else [count_cell(len(condition.results[s])) for s in listed],
    }
    columns = {
        name: cells for name, cells in columns.items() if name == "#" or any(map(str, cells))
    }
    rows = [
        Row(cells, indented=series in ranked and series not in heads)
        for series, cells in zip(listed, zip(*columns.values(), strict=True), strict=True)
    ]
    notes = [CLEAN_NOTE, GAP_NOTE] if gaps else [CLEAN_NOTE]
    notes += [VARIANT_NOTE] if len(heads) < len(ranked) else []
    caption = (
        f"Worst-case accuracy (%) on {counted(condition.first.images, 'image')} of {scope.name} "
        f"at {condition.threat}, under {condition.detail}."
    )
    table = scope_table(scope, "ranking", caption, list(map(Cell, columns)), rows, notes)
    return replace(
        table,
        name=f"{table.name}-{scope.rankings[condition]}",
        row_headers=2,
        about=replace(_about(scope, condition), dataset=(scope.slug,)),
        ranking=ranking,
    )


def _about(scope: Scope, condition: Condition) -> About:
    return replace(about_condition(condition), ranking=(scope.rankings[condition],))


def _ranking(scope: Scope, condition: Condition) -> Ranking:
    ranked = condition.ranked()
    gaps: dict[str, dict[str, Gap]] = {series.key: {} for series in ranked}
    for better, worse in combinations(ranked, 2):
        sides = condition.results[better], condition.results[worse]
        test, one_seed = compare(*sides), min(map(len, sides)) == 1
        gaps[better.key][worse.key] = _gap(-test.difference, test, one_seed)
        if better.parent:  # A variant may beat the first of the defenses.
            gaps[worse.key][better.key] = _gap(test.difference, test, one_seed)
    return Ranking(
        scores={series.key: condition.accuracy(series) for series in ranked},
        names={series.key: series.short_name for series in ranked},
        parents={series.key: series.parent.key for series in ranked if series.parent},
        leads={series.key: _lead(scope, condition, series) for series in ranked},
        gaps=gaps,
    )


def _gap(difference: float, test: PairedTest, one_seed: bool) -> Gap:
    points = round(100 * difference, 9) + 0.0
    p = "p < 0.001" if test.p < 0.001 else f"p = {test.p:.3f}"
    if points == 0:
        sentence = "It is level with {name}."
    else:
        ahead = "It is {points} points ahead of the next, {name}"
        sentence = ahead if points < 0 else "A variant, {name}, keeps {points} points more"
        sentence += (
            ", which is within noise."
            if test.within_noise
            else ", which is more than noise ({remark})."
        )
    if one_seed and points:
        sentence += " That gap rests on one seed."
    detail, footnotes = "within noise" if test.within_noise else p, (ONE_SEED,) if one_seed else ()
    return Gap(Cell(value=points, detail=detail, footnotes=footnotes), sentence)


def _lead(scope: Scope, condition: Condition, series: Series) -> str:
    first, worst = condition.first, accuracy_cell(condition, series)
    eps, clean = first.eps or 0, clean_cell(condition, series, scope.conditions)
    levels = "" if first.norm == "l2" or "/" in budget(eps) else f" ({in_levels(eps)})"
    images = "held-out training images" if scope.data.split == "val" else "images"
    text = (
        f"On {first.images:,} {images} of {scope.name}, {series.short_name} keeps {worst.main}% "
        f"under attack at {condition.threat}{levels}, and gets {clean.main}% clean."
    )
    if (known := best_known_cell(condition, series)).number:
        text += f" Its best known figure is {known.main}%{known.aside}."
    return " ".join([text, *(CAVEATS[each] for each in worst.footnotes if each in CAVEATS)])


def _tradeoff_figures(scope: Scope) -> Iterator[Figure]:
    """One for each ranking. The leading one's is named after the data alone."""
    note = (
        "Up and to the right is better. Bars are 95% intervals. Where several models are beaten by "
        "no other on both counts, a line joins them: the frontier."
    )
    for place, (condition, name) in enumerate(scope.rankings.items()):
        points, ranked = [], set(condition.ranked())
        for series in (each for each in scope.series if each in ranked):
            clean = clean_cell(condition, series, scope.conditions).value or 0
            points.append(series_curve(series, [clean], [accuracy_cell(condition, series)]))
        plot = Plot(
            f"{condition.detail}, {condition.threat}, {counted(condition.first.images, 'image')}",
            "Clean accuracy (%)",
            "Worst-case accuracy (%)",
            points,
            least_x_span=5,
            frontier=True,
            about=_about(scope, condition),
        )
        caption = f"Clean against worst-case accuracy on {scope.name}."
        figure = scope_figure(scope, "tradeoff", caption, [plot] if points else [], [note])
        yield replace(figure, name=f"{figure.name}-{name}") if place else figure
