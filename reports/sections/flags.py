"""The warnings that were stored with models and results, gathered so that each is said once."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from reports.analysis.grouping import Scope, Series, grouped
from reports.model.section import Section
from reports.model.table import Cell, Row, Table
from reports.records import Flag
from reports.text import counted, one_line

MOST_PLACES = 4


@dataclass(frozen=True)
class FlagGroup:
    """One kind of warning."""

    code: str
    advice: str
    messages: dict[str, list[str]]
    """Each message, with the models and attacks that it is about."""


def section(scopes: Sequence[Scope], damaged: Sequence[Path]) -> Section:
    rows = []
    for group in flag_groups(scopes):
        for number, (message, places) in enumerate(group.messages.items()):
            where = "; ".join(places[:MOST_PLACES])
            if len(places) > MOST_PLACES:
                where += f"; and {len(places) - MOST_PLACES} more, each marked in the tables"
            texts = group.code, message, where, "As above." if number else group.advice
            rows.append(Row([Cell(text) for text in texts]))
    columns = [Cell(header) for header in ("Warning", "What was seen", "Where", "What to do")]
    table = Table("warnings", "Reasons to doubt the numbers marked !", columns, rows, prose=True)
    messages = []
    if damaged:
        names = ", ".join(path.name for path in damaged)
        messages.append(
            f"Left out: {counted(len(damaged), 'damaged record')} ({names}). "
            "The command that made a record makes it again."
        )
    if not rows and any(scope.conditions for scope in scopes):
        messages.append("No result carries a warning.")
    intro = (
        "An attack can fail for reasons other than robustness, such as gradients that carry no "
        "signal. Each run looks for the known signs, and stores what it finds with the result."
    )
    return Section("warnings", "Warnings", intro, [table] if rows else [], messages)


def flag_groups(scopes: Sequence[Scope]) -> list[FlagGroup]:
    sightings = [
        (flag, f"{series.name} on {scope.name}" if len(scopes) > 1 else series.name, attack)
        for scope in scopes
        for flag, series, attack in _sightings(scope)
    ]
    found = []
    for (code, advice), alike in grouped(sightings, lambda s: (s[0].code, s[0].advice)).items():
        messages = {}
        for message, same in grouped(alike, lambda s: one_line(s[0].message)).items():
            messages[message] = [
                f"{who}: {', '.join(dict.fromkeys(attack for _, _, attack in places))}"
                for who, places in grouped(same, lambda s: s[1]).items()
            ]
        found.append(FlagGroup(one_line(code), one_line(advice), messages))
    return found


def _sightings(scope: Scope) -> Iterator[tuple[Flag, Series, str]]:
    for series in scope.series:
        everywhere = [flag for model in series.models for flag in model.flags]
        yield from ((flag, series, "every attack") for flag in everywhere)
        for condition in scope.conditions:
            for result in condition.results.get(series, []):
                own = (flag for flag in result.flags if flag not in everywhere)
                yield from ((flag, series, condition.brief) for flag in own)
