"""Profiles of any kind: their seeds in groups, and a table of their numbers."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from reports.analysis.grouping import Scope, Series, grouped
from reports.model.table import Cell, Row, Table, best_in_bold
from reports.records import Kind, Profile, profiles_of
from reports.sections.cells import averaged, result_footnotes, scope_table, series_cell
from reports.text import NORMS, budget, counted, flattened


class Number(NamedTuple):
    """One record's value for the row `name`. If it `competes`, the row's highest is bold."""

    name: str
    value: float
    digits: int = 1
    competes: bool = True
    headline: bool = False


def seed_groups(scope: Scope, kind: type[Kind]) -> list[tuple[Series, str, list[Kind]]]:
    """Return each set of profiles that may be averaged, with its series and how it was measured."""
    groups = []
    for series, profiles in scope.profiles.items():
        own = sorted(profiles_of(kind, profiles), key=lambda profile: profile.eps or 0)
        alike = grouped(own, lambda profile: protocol_of(profile, scope))
        groups += [(series, protocol, seeds) for protocol, seeds in alike.items()]
    return groups


def by_protocol(scope: Scope, kind: type[Kind]) -> dict[str, dict[Series, list[Kind]]]:
    """Return the seeds of the series that may be compared, by how they were measured."""
    alike = grouped(seed_groups(scope, kind), lambda group: group[1])
    return {protocol: {s: seeds for s, _, seeds in own} for protocol, own in sorted(alike.items())}


def profile_cell(
    series: Series, seeds: Sequence[Profile], values: Sequence[float], digits: int = 1
) -> Cell:
    """Average one value for each seed, with the caveats and the evidence."""
    cell = averaged(values, digits, [profile.id for profile in seeds])
    return replace(cell, footnotes=result_footnotes(series, seeds))


def profile_table(
    scope: Scope,
    kind: type[Kind],
    name: str,
    caption: str,
    numbers: Callable[[Kind], Iterable[Number]],
    notes: Sequence[str] = (),
) -> Table:
    """Models across, and their numbers down, in a block for each way of measuring."""
    protocols, rows = by_protocol(scope, kind), list[Row]()
    shown = [series for series in scope.series if any(series in own for own in protocols.values())]
    for protocol, own in protocols.items():
        found = ((s, number) for s, seeds in own.items() for p in seeds for number in numbers(p))
        for place, line in enumerate(grouped(found, lambda pair: pair[1].name).values()):
            first, cells = line[0][1], dict.fromkeys(shown, Cell())
            for series, pairs in grouped(line, lambda pair: pair[0]).items():
                values = [float(number.value) for _, number in pairs]
                cells[series] = profile_cell(series, own[series], values, first.digits)
            heading = Cell(first.name, protocol if len(protocols) > 1 else "")
            marked = best_in_bold(list(cells.values())) if first.competes else cells.values()
            rows.append(Row([heading, *marked], first.headline, bool(rows) and place == 0))
    if len(protocols) == 1:
        notes = [f"Measured on {next(iter(protocols))}.", *notes]
    columns = [Cell("Measure"), *map(series_cell, shown)]
    table = scope_table(scope, name, caption, columns, rows, notes)
    return replace(table, about=replace(table.about, attack=(kind.model_fields["method"].default,)))


def protocol_of(profile: Profile, scope: Scope) -> str:
    alike = (other for other in scope.all_profiles if other.method == profile.method)
    revisions = list(
        grouped(sorted(alike, key=lambda p: p.provenance.created), lambda p: p.revision)
    )
    facts = [threat_of(profile.eps, profile.norm), counted(profile.images, "image")]
    facts += [f"revision {revisions.index(profile.revision) + 1}"] if len(revisions) > 1 else []
    return ", ".join(filter(None, [*facts, *flattened(profile.settings).values()]))


def threat_of(eps: float | None, norm: str | None) -> str:
    return f"{NORMS[norm]} ε = {budget(eps)}" if eps is not None and norm else ""
