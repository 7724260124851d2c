"""The answer: defenses ranked by the worst case, and whether their differences are real."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import combinations

from reports.analysis.grouping import Condition, Scope, Series, grouped, under_their_defense
from reports.analysis.statistics import compare, unbeaten
from reports.model.figure import Figure, Plot
from reports.model.section import BEST, Section
from reports.model.table import About, Cell, Evidence, Footnote, Ranking, Row, Table, best_in_bold
from reports.records import LISTED
from reports.sections.cells import (
    SHORTENED,
    WARNED,
    about_condition,
    about_series,
    accuracy_cell,
    also_broken_cell,
    clean_cell,
    count_cell,
    scope_figure,
    scope_table,
    series_cell,
    series_curve,
)
from reports.sections.published import published_table
from reports.sections.terms import in_levels, terms_table
from reports.text import budget, counted

HOW_TO_RANK = "For a worst case, add --attack triage."
NOTHING = f"Only a worst case is ranked, and none is here. {HOW_TO_RANK}"
WITHIN_NOISE = "within noise"
CLEAN_NOTE = "Clean accuracy is on the same images."
GAP_NOTE = "Gaps are in points, from a paired test; p ≥ 0.05 counts as within noise."
VARIANT_NOTE = "Variants follow their defense, and take no rank."
CAVEATS = {
    SHORTENED: "The attacks were shortened, so the number is too high.",
    WARNED: "The number carries a warning.",
}
ONE_SEED = Footnote(
    "°", "one seed", "a side was trained once, so the gap is between weights, and not methods."
)


def section(scopes: Sequence[Scope]) -> Section:
    items: list[Table | Figure] = []
    for scope in scopes:
        if scope.rankings:
            items += [*ranking_tables(scope), *_tradeoff_figures(scope)]
            for condition in scope.rankings:
                beside = published_table(scope, condition), _pairs_table(scope, condition)
                items += [_of_ranking(table, scope, condition) for table in beside]
            items.append(terms_table(scope))
    return Section("ranking", "Ranking", "", items, view=BEST, otherwise=NOTHING)


def no_worst_case(scope: Scope, among: Sequence[Series]) -> list[str]:
    """Say which attacks these models have met, where none of them gives a worst case."""
    ranked = {(series, c.threat) for c in scope.rankings for series in c.results}
    weak = [
        (series, condition.first.suite)
        for condition in scope.conditions
        for series in among
        if condition.first.heading == LISTED
        and series in condition.results
        and (series, condition.threat) not in ranked
    ]
    suites = " or ".join(dict.fromkeys(str(suite) for _, suite in weak))
    text = (
        f"The accuracy under {suites} is no worst case, and is not ranked: a stronger attack may "
        f"leave far less. {HOW_TO_RANK}"
    )
    return [text] if weak else []


def ranking_tables(scope: Scope, *, brief: bool = False) -> list[Table]:
    """One for each worst case. A brief one has only the columns that fit a terminal."""
    return [_ranking_table(scope, condition, brief) for condition in scope.rankings]


def _ranking_table(scope: Scope, condition: Condition, brief: bool) -> Table:
    ranked = condition.ranked()
    heads = [series for series in ranked if series.parent not in ranked]
    listed = under_their_defense(ranked, list(condition.results))
    listed += [series for series in condition.results if series not in ranked]
    scores = [condition.accuracy(series) for series in heads]
    ranks = {s: count_cell(scores.index(score) + 1) for s, score in zip(heads, scores, strict=True)}
    gaps = {s: _gap(condition, s, heads[0]) for s in ranked if s is not heads[0]}
    worst = [accuracy_cell(condition, series) for series in listed]
    columns = {
        "#": [ranks.get(series, Cell()) for series in listed],
        "Defense": [series_cell(series) for series in listed],
        "Worst case": best_in_bold(worst),
        "95% interval": [Cell(interval=cell.interval, evidence=cell.evidence) for cell in worst],
        "Clean": best_in_bold([clean_cell(condition, s, scope.conditions) for s in listed]),
        "Gap to first": [gaps.get(s, Cell()) for s in listed],
        "Also broken by": [also_broken_cell(condition, series) for series in listed],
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
        _of_ranking(table, scope, condition),
        row_headers=2,
        ranking=Ranking(_verdict(scope, condition, heads, gaps)),
        lists=[] if brief else _left_out(scope, condition),
        if_filtered=(
            f"Ranks, gaps and bold type are among all {counted(len(ranked), 'ranked model')}, "
            f"where the first is {heads[0].in_a_sentence}."
            if heads
            else ""
        ),
    )


def _left_out(scope: Scope, condition: Condition) -> list[Cell]:
    """The scope's models that this ranking lacks, by the reason."""

    def reason(series: Series) -> str:
        met = [other for other in scope.rankings if series in other.results]
        same_budget = [other for other in met if other.threat == condition.threat]
        if any(other.first.suite == condition.first.suite for other in same_budget):
            return f"they met {condition.first.suite} on other images or with other settings"
        if same_budget:
            return f"they met {same_budget[0].detail} instead"
        return f"they have no worst case at {condition.threat}"

    missing = (series for series in scope.series if series not in condition.results)
    return [
        Cell(
            f"Left out, because {why}: ",
            parts=tuple(Cell(series.name, about=about_series(series)) for series in alike),
        )
        for why, alike in grouped(missing, reason).items()
    ]


def _pairs_table(scope: Scope, condition: Condition) -> Table:
    """A filter leaves the pairs of the models that it keeps."""
    ranked = condition.ranked()
    rows = [
        Row([series_cell(better), series_cell(worse), _gap(condition, better, worse)])
        for better, worse in combinations(ranked, 2)
        if len(ranked) > 2
    ]
    caption = (
        f"The gap between each two models on {counted(condition.first.images, 'image')} of "
        f"{scope.name} at {condition.threat}, under {condition.detail}."
    )
    columns = [Cell("Ahead"), Cell("Behind"), Cell("Gap")]
    table = scope_table(scope, "pairs", caption, columns, rows, [GAP_NOTE])
    return replace(table, row_headers=2, folded=True)


def _of_ranking(table: Table, scope: Scope, condition: Condition) -> Table:
    about = replace(_about(scope, condition), dataset=(scope.slug,))
    return replace(table, name=f"{table.name}-{scope.rankings[condition]}", about=about)


def _about(scope: Scope, condition: Condition) -> About:
    return replace(about_condition(condition), ranking=(scope.rankings[condition],))


def _gap(condition: Condition, series: Series, other: Series) -> Cell:
    """The first model's worst case minus the other's."""
    sides = condition.results[series], condition.results[other]
    test, results = compare(*sides), [*sides[0], *sides[1]]
    p = "p < 0.001" if test.p < 0.001 else f"p = {test.p:.3f}"
    return Cell(
        value=round(100 * test.difference, 9) + 0.0,
        detail=WITHIN_NOISE if test.within_noise else p,
        footnotes=(ONE_SEED,) if min(map(len, sides)) == 1 else (),
        evidence=Evidence(
            tuple(result.id for result in results),
            tuple(100 * result.accuracy for result in results),
            f"{series.in_a_sentence} minus {other.in_a_sentence}.",
        ),
    )


def _verdict(
    scope: Scope, condition: Condition, heads: Sequence[Series], gaps: Mapping[Series, Cell]
) -> str:
    """The first defense, against the second and against any variant that beats it."""
    if not heads:
        return ""
    top = condition.ranked()[0]
    rivals = [*heads[1:2], *[top] * (condition.accuracy(top) > condition.accuracy(heads[0]))]
    against = (_against(rival.in_a_sentence, gaps[rival]) for rival in rivals)
    return " ".join([_lead(scope, condition, heads[0]), *against])


def _against(name: str, gap: Cell) -> str:
    if not gap.value:
        return f"It is level with {name}."
    points = gap.main.lstrip("−")
    sentence = (
        f"It is {points} points ahead of the next, {name}"
        if gap.value < 0
        else f"A variant, {name}, keeps {points} points more"
    )
    noise = WITHIN_NOISE if gap.detail == WITHIN_NOISE else f"more than noise ({gap.detail})"
    return f"{sentence}, which is {noise}." + " That gap rests on one seed." * bool(gap.footnotes)


def _lead(scope: Scope, condition: Condition, series: Series) -> str:
    first, worst = condition.first, accuracy_cell(condition, series)
    eps, clean = first.eps or 0, clean_cell(condition, series, scope.conditions)
    levels = "" if first.norm != "linf" or "/" in budget(eps) else f" ({in_levels(eps)})"
    images = "held-out training images" if scope.data.split == "val" else "images"
    text = (
        f"On {first.images:,} {images} of {scope.name}, {series.in_a_sentence} keeps {worst.main}% "
        f"under attack at {condition.threat}{levels}, and gets {clean.main}% clean."
    )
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
        if place and len(points) < 2:
            continue
        for at in unbeaten([(point.x[0], point.y[0]) for point in points]):
            points[at] = replace(points[at], unbeaten=True)
        plot = Plot(
            f"{condition.detail}, {condition.threat}, {counted(condition.first.images, 'image')}",
            "Clean accuracy (%)",
            "Worst-case accuracy (%)",
            points,
            least_x_span=5,
            about=_about(scope, condition),
        )
        caption = f"Clean against worst-case accuracy on {scope.name}."
        figure = scope_figure(scope, "tradeoff", caption, [plot] if points else [], [note])
        yield replace(figure, name=f"{figure.name}-{name}") if place else figure
