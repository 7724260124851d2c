"""The warnings of models and results, gathered so that each is said once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from reports.analysis.grouping import Scope, Series, grouped
from reports.model.section import TRUST, Section
from reports.model.table import About, Cell, Footnote, Row, Table
from reports.records import StoredFinding
from reports.sections.cells import about_attack, about_condition, about_series
from reports.text import counted, one_line


@dataclass(frozen=True)
class Sighting:
    """One message, with all the models of a scope that it is about."""

    finding: StoredFinding
    scope: Scope
    attacks: dict[Series, str]

    @property
    def places(self) -> list[str]:
        """Models with the same attacks share a line."""
        return [
            f"{'; '.join(each.name for each in series)} on {self.scope.name}: {attacks}"
            for attacks, series in grouped(self.attacks, self.attacks.__getitem__).items()
        ]


def section(scopes: Sequence[Scope], damaged: Sequence[Path]) -> Section:
    intro = (
        "An attack can fail for reasons other than robustness, such as gradients that carry no "
        "signal. Every model is searched for the known signs, and its results are held against "
        "each other."
    )
    messages = []
    if damaged:
        names = ", ".join(path.name for path in damaged)
        messages.append(
            f"Left out: {counted(len(damaged), 'damaged record')} ({names}). "
            "The command that made a record makes it again."
        )
    rows = []
    for (code, what_to_do), alike in sightings(scopes).items():
        advice = (Footnote("!", code, what_to_do),)
        for seen in alike:
            name = Cell(code, footnotes=advice, about=About(dataset=(seen.scope.slug,)))
            where = Cell(f"On {seen.scope.name}: ", parts=tuple(dict.fromkeys(_places(seen))))
            rows.append(Row([name, Cell(seen.finding.message), where]))
    none = "None of these results has a warning." if any(s.conditions for s in scopes) else ""
    columns = [Cell(header) for header in ("Warning", "What was seen", "Where")]
    caption = "Reasons to doubt the numbers marked ! or ×."
    table = Table("warnings", caption, columns, rows, prose=True)
    return Section("warnings", "Warnings", intro, [table], messages, view=TRUST, otherwise=none)


def _places(seen: Sighting) -> Iterator[Cell]:
    """One for each model and budget, so that a filter keeps only the warnings of what it shows."""
    for series in seen.attacks:
        if any(seen.finding in model.flags for model in series.models):
            yield Cell(series.name, about=about_series(series))
            continue
        for profile in (p for p in seen.scope.profiles.get(series, []) if seen.finding in p.flags):
            about = replace(about_attack(profile.method, None, profile.eps), defense=(series.key,))
            yield Cell(f"{series.name} ({profile.method})", about=about)
        flagged = [
            condition
            for condition in seen.scope.conditions
            if any(seen.finding in result.flags for result in condition.results.get(series, []))
        ]
        for alike in grouped(flagged, lambda condition: condition.first.eps).values():
            abouts = list(map(about_condition, alike))
            attacks = tuple(name for about in abouts for name in about.attack)
            yield Cell(
                f"{series.name} ({', '.join(dict.fromkeys(c.brief for c in alike))})",
                about=About(defense=(series.key,), attack=attacks, eps=abouts[0].eps),
            )


def sightings(scopes: Sequence[Scope]) -> dict[tuple[str, str], list[Sighting]]:
    """By the warning's code and advice."""
    found = []
    for scope in scopes:
        for finding, places in grouped(_findings(scope), lambda seen: seen[0]).items():
            attacks = {
                series: ", ".join(dict.fromkeys(attack for *_, attack in own))
                for series, own in grouped(places, lambda seen: seen[1]).items()
            }
            found.append(Sighting(finding, scope, attacks))
    return grouped(found, lambda seen: (one_line(seen.finding.code), one_line(seen.finding.advice)))


def _findings(scope: Scope) -> Iterator[tuple[StoredFinding, Series, str]]:
    for series in scope.series:
        everywhere = [finding for model in series.models for finding in model.flags]
        yield from ((finding, series, "every attack") for finding in everywhere)
        for condition in scope.conditions:
            for result in condition.results.get(series, []):
                own = (finding for finding in result.flags if finding not in everywhere)
                yield from ((finding, series, condition.brief) for finding in own)
        for profile in scope.profiles.get(series, []):
            yield from ((finding, series, profile.method) for finding in profile.flags)
