"""The tables that a command prints when it is done."""

from collections.abc import Sequence

import rich.box
import rich.table
from rich.console import Console, JustifyMethod
from rich.text import Text

from reports.collection import Collection
from reports.fitting import cell_lines, column_widths, split, wrap
from reports.grouping import Scope, scopes_of
from reports.sections.accuracy import accuracy_table
from reports.sections.ranking import ranking_tables
from reports.sections.warnings import Concern, concerns
from reports.table import Cell, Table

RULES = rich.box.Box("    \n    \n ── \n    \n ── \n ── \n    \n    \n")


def print_summary(collection: Collection, console: Console) -> None:
    """Each dataset's accuracies and its rankings by the worst case, then the warnings."""
    scopes = [scope for scope in scopes_of(collection) if scope.conditions]
    for scope in scopes:
        tables = [accuracy_table(scope), *ranking_tables(scope, brief=True)]
        for table in tables:
            _print_grid(table, console)
        _print_notes([note for table in tables for note in table.footnotes], console)
    print_warnings(scopes, console)


def print_warnings(scopes: Sequence[Scope], console: Console) -> None:
    if found := concerns(scopes):
        console.print()
        _say("Warnings", console, "bold yellow")
        for concern in found:
            _print_concern(concern, console)


def print_table(table: Table, console: Console) -> None:
    """Print a table with its notes. One that is too wide comes in parts, and is never cut."""
    _print_grid(table, console)
    _print_notes(table.footnotes, console)


def _print_grid(table: Table, console: Console) -> None:
    console.print()
    _say(table.title, console, "bold")
    for part in split(table, console.width):
        grid = rich.table.Table(box=RULES, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
        columns = []
        for index, width in enumerate(column_widths(part, console.width)):
            side: JustifyMethod = "right" if part.numeric(index) else "left"
            grid.add_column(_text(part.columns[index], 0, width), justify=side, overflow="fold")
            tail = len(part.longest_tail(index).tail)
            columns.append([_text(cell, tail, width) for cell in part.column(index)])
        for row, cells in zip(part.rows, zip(*columns, strict=True), strict=True):
            if row.rule_above:
                grid.add_section()
            grid.add_row(*cells, style="cyan" if row.headline else None)
        console.print()
        console.print(grid)


def _text(cell: Cell, tail: int, width: int) -> Text:
    if not cell.number:
        return Text("\n".join(cell_lines(cell, width)))
    number = Text(cell.main + cell.spread, "bold" if cell.bold else "")
    # Padded here, since Rich would pull the digits of an unmarked number out of line.
    padding = " " * (width - len(number) - tail)
    return Text.assemble(padding, number, cell.aside, (cell.signs, "yellow"), justify="left")


def _print_notes(notes: list[str], console: Console) -> None:
    if notes:
        console.print()
    for note in sorted(dict.fromkeys(notes), key=lambda note: not note[0].isalnum()):
        _say(note, console, "dim")


def _print_concern(concern: Concern, console: Console) -> None:
    console.print()
    for message, places in concern.findings.items():
        _say(message, console, lead="! ")
        for place in places:
            _say(place, console, "dim", lead="    ")
    _say(f"What to do: {concern.advice}", console, lead="  ")


def _say(text: str, console: Console, style: str = "", lead: str = "") -> None:
    for number, line in enumerate(wrap(text, console.width - len(lead))):
        console.print(Text.assemble((" " * len(lead) if number else lead, "yellow"), (line, style)))
