"""What a command prints when it is done."""

from collections.abc import Sequence

from rich.console import Console

from reports.analysis.grouping import Scope, scopes_of
from reports.formats.terminal import print_grid, print_notes, say
from reports.records.collection import Collection
from reports.sections.accuracy import accuracy_table
from reports.sections.flags import FlagGroup, flag_groups
from reports.sections.ranking import ranking_tables


def print_summary(collection: Collection, console: Console) -> None:
    """Each dataset's accuracies and its rankings by the worst case, then the warnings."""
    scopes = [scope for scope in scopes_of(collection) if scope.conditions]
    for scope in scopes:
        tables = [accuracy_table(scope), *ranking_tables(scope, brief=True)]
        for table in tables:
            print_grid(table, console)
        print_notes([note for table in tables for note in table.all_notes], console)
    print_warnings(scopes, console)


def print_warnings(scopes: Sequence[Scope], console: Console) -> None:
    if found := flag_groups(scopes):
        console.print()
        say("Warnings", console, "bold yellow")
        for group in found:
            _print_flag_group(group, console)


def _print_flag_group(group: FlagGroup, console: Console) -> None:
    console.print()
    for message, places in group.messages.items():
        say(message, console, lead="! ")
        for place in places:
            say(place, console, "dim", lead="    ")
    say(f"What to do: {group.advice}", console, lead="  ")
