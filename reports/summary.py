"""The tables and warnings that a command prints when it is done."""

from collections.abc import Sequence
from dataclasses import replace

from rich.console import Console

from reports.analysis.grouping import Scope, scopes_of
from reports.formats.terminal import print_grid, print_notes, say
from reports.records.collection import Collection
from reports.sections.accuracy import accuracy_table, distance_table, repairs_table
from reports.sections.ranking import ranking_tables
from reports.sections.threats import threats_table
from reports.sections.warnings import sightings
from reports.text import one_line


def print_summary(collection: Collection, console: Console) -> None:
    """Each dataset's accuracies and its rankings by the worst case, then the warnings."""
    scopes = [
        scope for scope in scopes_of(_with_stored_worst_cases(collection)) if scope.conditions
    ]
    for scope in scopes:
        tables = [accuracy_table(scope), *ranking_tables(scope, brief=True)]
        if any(condition.first.distances for condition in scope.conditions):
            tables.insert(1, distance_table(scope))
        tables += [table for table in (repairs_table(scope), threats_table(scope)) if table.rows]
        for table in tables:
            print_grid(table, console)
        print_notes([note for table in tables for note in table.all_notes], console)
    print_warnings(scopes, console)


def _with_stored_worst_cases(collection: Collection) -> Collection:
    """Where a command measured no worst case, add the latest that an earlier one stored."""
    lacking = {(result.model, result.norm, result.eps) for result in collection.results}
    lacking -= {(r.model, r.norm, r.eps) for r in collection.results if r.is_worst_case}
    stored = [result for result in collection.stored_results() if result.is_worst_case]
    stored.sort(key=lambda result: (not result.shortened, result.provenance.created))
    latest = {(result.model, result.norm, result.eps): result for result in stored}
    added = [result for threat, result in latest.items() if threat in lacking]
    return replace(collection, results=[*collection.results, *added])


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
