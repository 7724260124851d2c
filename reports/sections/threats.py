"""One table of the models against every threat: worst cases, and the profiles' headlines."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from reports.analysis.grouping import Condition, Scope, Series, grouped
from reports.model.section import THREATS, Section
from reports.model.table import Cell, Row, Table, best_in_bold
from reports.records import CLEAN, LISTED, Profile
from reports.sections.cells import (
    about_attack,
    about_condition,
    accuracy_cell,
    scope_table,
    series_cell,
)
from reports.sections.certificates import CERTIFY
from reports.sections.profiles import profile_cell, protocol_of, threat_of
from reports.text import NORMS, counted

Line = tuple[Cell, dict[Series, Cell]]
SMOOTHED = "A certificate is a lower bound for the smoothed model, and none for the model itself."


def section(scopes: Sequence[Scope]) -> Section:
    intro = "A model that is hardened against one threat often gives way under another."
    tables = list(map(threats_table, scopes))
    return Section("threats", "Models against threats", intro, tables, view=THREATS)


def threats_table(scope: Scope) -> Table:
    """It has no rows while all that is known is the worst case in one norm."""
    lines = list(_headlines(scope))
    attacked = [*scope.rankings, *(c for c in scope.conditions if c.first.heading == LISTED)]
    if lines or len({condition.first.norm for condition in attacked}) > 1:
        clean = [condition for condition in scope.conditions if condition.first.attack == CLEAN]
        lines = [*_accuracies(clean), *_accuracies(attacked), *lines]
    shown = [series for series in scope.series if any(series in cells for _, cells in lines)]
    rows = [
        Row([heading, *best_in_bold([cells.get(series, Cell()) for series in shown])])
        for heading, cells in lines
    ]
    caption = f"Accuracy (%) on {scope.name} under each threat."
    notes = [SMOOTHED] if any(each.method == CERTIFY for each in scope.all_profiles) else []
    columns = [Cell("Threat"), *map(series_cell, shown)]
    return scope_table(scope, "threats", caption, columns, rows, notes)


def _accuracies(conditions: Sequence[Condition]) -> Iterator[Line]:
    """For each threat: its leading condition, and others only if they have a further model."""

    def order(condition: Condition) -> tuple[int, float]:
        return list(NORMS).index(condition.first.norm or "linf"), condition.first.eps or 0

    for rivals in grouped(sorted(conditions, key=order), order).values():
        seen: set[Series] = set()
        for condition in rivals:
            if condition.results.keys() <= seen:
                continue
            seen |= condition.results.keys()
            name = " ".join(filter(None, [condition.first.heading, condition.threat]))
            detail = filter(None, [counted(condition.first.images, "image"), condition.detail])
            heading = Cell(name, ", ".join(detail), about=about_condition(condition))
            yield heading, {each: accuracy_cell(condition, each) for each in condition.results}


def _headlines(scope: Scope) -> Iterator[Line]:
    found: dict[Cell, dict[Series, list[tuple[Profile, float]]]] = defaultdict(dict)
    for series, profiles in scope.profiles.items():
        for profile in profiles:
            about = about_attack(profile.method, None, profile.eps)
            for line in (line for line in profile.headlines if line.is_accuracy):
                name = " ".join(filter(None, [line.attack, threat_of(line.eps, line.norm)]))
                heading = Cell(name, protocol_of(profile, scope), about=about)
                found[heading].setdefault(series, []).append((profile, 100 * line.share))
    # Certificates come last, since they are about another model.
    for heading in sorted(
        found, key=lambda h: (CERTIFY in h.about.attack, h.about.attack, h.detail)
    ):
        cells = {
            series: profile_cell(series, [p for p, _ in seeds], [value for _, value in seeds])
            for series, seeds in found[heading].items()
        }
        yield heading, cells
