"""The warnings that were stored with models and results, gathered so that each is said once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from reports.grouping import Scope, Series, grouped
from reports.records import Flag
from reports.section import Section
from reports.table import Cell, Row, Table
from reports.text import counted, one_line

MOST_PLACES = 4


@dataclass(frozen=True)
class Concern:
    """One kind of warning."""

    code: str
    advice: str
    findings: dict[str, list[str]]
    """Each message, with the models and attacks that it is about."""


def section(scopes: Sequence[Scope], damaged: Sequence[Path]) -> Section:
    rows = []
    for concern in concerns(scopes):
        for number, (message, places) in enumerate(concern.findings.items()):
            where = "; ".join(places[:MOST_PLACES])
            if len(places) > MOST_PLACES:
                where += f"; and {len(places) - MOST_PLACES} more, each marked in the tables"
            texts = concern.code, message, where, "As above." if number else concern.advice
            rows.append(Row([Cell(text) for text in texts]))
    columns = [Cell(header) for header in ("Warning", "What was seen", "Where", "What to do")]
    table = Table("warnings", "Reasons to doubt the numbers marked !", columns, rows, prose=True)
    findings = []
    if damaged:
        names = ", ".join(path.name for path in damaged)
        findings.append(
            f"Left out: {counted(len(damaged), 'damaged record')} ({names}). "
            "The command that made a record makes it again."
        )
    if not rows and any(scope.conditions for scope in scopes):
        findings.append("No result carries a warning.")
    intro = (
        "An attack can fail for reasons other than robustness, such as gradients that carry no "
        "signal. Each run looks for the known signs, and stores what it finds with the result."
    )
    return Section("warnings", "Warnings", intro, [table] if rows else [], findings)


def concerns(scopes: Sequence[Scope]) -> list[Concern]:
    sightings = [
        (flag, f"{series.name} on {scope.name}" if len(scopes) > 1 else series.name, attack)
        for scope in scopes
        for flag, series, attack in _sightings(scope)
    ]
    found = []
    for (code, advice), alike in grouped(sightings, lambda s: (s[0].code, s[0].advice)).items():
        findings = {}
        for message, same in grouped(alike, lambda s: one_line(s[0].message)).items():
            findings[message] = [
                f"{who}: {', '.join(dict.fromkeys(attack for _, _, attack in places))}"
                for who, places in grouped(same, lambda s: s[1]).items()
            ]
        found.append(Concern(one_line(code), one_line(advice), findings))
    return found


def _sightings(scope: Scope) -> Iterator[tuple[Flag, Series, str]]:
    for series in scope.series:
        everywhere = [flag for model in series.models for flag in model.flags]
        yield from ((flag, series, "every attack") for flag in everywhere)
        for condition in scope.conditions:
            for result in condition.results.get(series, []):
                own = (flag for flag in result.flags if flag not in everywhere)
                yield from ((flag, series, condition.brief) for flag in own)
