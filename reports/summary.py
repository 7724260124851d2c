"""The tables and warnings that a command prints when it is done."""

from collections.abc import Sequence

from rich.console import Console

from reports.analysis.grouping import Scope, scopes_of
from reports.formats.terminal import print_grid, print_notes, say
from reports.records.collection import Collection
from reports.sections.accuracy import accuracy_table, distance_table
from reports.sections.ranking import ranking_tables
from reports.sections.threats import threats_table
from reports.sections.warnings import sightings
from reports.text import one_line


def print_summary(collection: Collection, console: Console) -> None:
    """Each dataset's accuracies and its rankings by the worst case, then the warnings."""
    scopes = [scope for scope in scopes_of(collection) if scope.conditions]
    for scope in scopes:
        tables = [accuracy_table(scope), *ranking_tables(scope, brief=True)]
        if any(condition.first.distances for condition in scope.conditions):
            tables.insert(1, distance_table(scope))
        if (others := threats_table(scope)).rows:
            tables.append(others)
        for table in tables:
            print_grid(table, console)
        print_notes([note for table in tables for note in table.all_notes], console)
    print_warnings(scopes, console)


def print_warnings(scopes: Sequence[Scope], console: Console) -> None:
    if found := sightings(scopes):
        console.print()
        say("Warnings", console, "bold yellow")
    for (_, advice), alike in found.items():
        console.print()
        for seen in alike:
            say(one_line(seen.finding.message), console, lead="! ")
            for place in seen.places:
                say(place, console, "dim", lead="    ")
        say(f"What to do: {advice}", console, lead="  ")
