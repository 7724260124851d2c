"""Profiles of any kind: the table of their headlines, and their seeds for a kind's own section."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from reports.analysis.grouping import Scope, Series, grouped
from reports.model.section import TRUST, Section
from reports.model.table import Cell, Row, Table, best_in_bold
from reports.records import Kind, Profile, profiles_of
from reports.sections.cells import (
    about_attack,
    averaged,
    result_footnotes,
    scope_table,
    series_cell,
)
from reports.text import NORMS, budget, counted, flattened


def section(scopes: Sequence[Scope]) -> Section:
    intro = "These accuracies are under other threats than the attacks', and join no worst case."
    return Section("threats", "Other threats", intro, list(map(headline_table, scopes)), view=TRUST)


def seed_groups(scope: Scope, kind: type[Kind]) -> list[tuple[Series, str, list[Kind]]]:
    """Return each set of profiles that may be averaged, with its series and how it was measured."""
    groups = []
    for series, profiles in scope.profiles.items():
        own = sorted(profiles_of(kind, profiles), key=lambda profile: profile.eps or 0)
        alike = grouped(own, lambda profile: _protocol(profile, scope))
        groups += [(series, protocol, seeds) for protocol, seeds in alike.items()]
    return groups


def profile_cell(series: Series, seeds: Sequence[Profile], values: Sequence[float]) -> Cell:
    """Average one value for each seed, with the caveats and the evidence."""
    cell = averaged(values, records=[profile.id for profile in seeds])
    return replace(cell, footnotes=result_footnotes(series, seeds))


def headline_table(scope: Scope) -> Table:
    found: dict[Cell, dict[Series, list[tuple[Profile, float]]]] = defaultdict(dict)
    for series, profiles in scope.profiles.items():
        for profile in profiles:
            about = about_attack(profile.method, None, profile.eps)
            for line in (line for line in profile.headlines if line.is_accuracy):
                name = " ".join(filter(None, [line.attack, _threat(line.eps, line.norm)]))
                heading = Cell(name, _protocol(profile, scope), about=about)
                found[heading].setdefault(series, []).append((profile, 100 * line.share))
    shown = [series for series in scope.series if any(series in own for own in found.values())]
    rows = []
    for heading, own in found.items():
        seeds = [own.get(series, []) for series in shown]
        cells = [
            profile_cell(series, [p for p, _ in each], [v for _, v in each]) if each else Cell()
            for series, each in zip(shown, seeds, strict=True)
        ]
        rows.append(Row([heading, *best_in_bold(cells)]))
    caption = f"Accuracy (%) on {scope.name} under other threats."
    return scope_table(scope, "threats", caption, [Cell("Threat"), *map(series_cell, shown)], rows)


def _protocol(profile: Profile, scope: Scope) -> str:
    alike = (other for other in scope.all_profiles if other.method == profile.method)
    revisions = list(
        grouped(sorted(alike, key=lambda p: p.provenance.created), lambda p: p.revision)
    )
    facts = [_threat(profile.eps, profile.norm), counted(profile.images, "image")]
    facts += [f"revision {revisions.index(profile.revision) + 1}"] if len(revisions) > 1 else []
    return ", ".join(filter(None, [*facts, *flattened(profile.settings).values()]))


def _threat(eps: float | None, norm: str | None) -> str:
    return f"{NORMS[norm]} ε = {budget(eps)}" if eps is not None and norm else ""
