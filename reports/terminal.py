"""The tables that a command prints when it is done."""

import re
from dataclasses import replace

import rich.box
import rich.table
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.text import Text

from reports.collection import Collection
from reports.grouping import scopes_of
from reports.sections.accuracy import accuracy_table
from reports.sections.ranking import ranking_tables
from reports.sections.warnings import Concern, concerns
from reports.table import Cell, Table

GAP = 2
WIDEST_TEXT = 26
RULES = rich.box.Box("    \n    \n ── \n    \n ── \n ── \n    \n    \n")


def print_summary(collection: Collection, console: Console) -> None:
    """Each dataset's accuracies and its rankings by the worst case, then the warnings."""
    scopes = [scope for scope in scopes_of(collection) if scope.conditions]
    for scope in scopes:
        tables = [accuracy_table(scope)]
        # The gap to the previous and the seeds do not fit; the report has them.
        tables += [t.select(range(min(6, len(t.columns)))) for t in ranking_tables(scope)]
        for table in tables:
            _print_grid(table, console)
        _print_notes([note for table in tables for note in table.footnotes], console)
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
    widths = [width + GAP for width in _widths(table, console.width)]
    for part in table.split(widths, console.width + GAP):
        grid = rich.table.Table(box=RULES, show_edge=False, padding=(0, 1, 0, 0), pad_edge=False)
        for index, width in enumerate(_widths(part, console.width)):
            header = _wrapped(str(part.columns[index]), width, console)
            side: JustifyMethod = "right" if part.numeric(index) else "left"
            grid.add_column(header, justify=side, overflow="fold")
        columns = [
            [_text(cell, _signs(part, index), width, console) for cell in part.column(index)]
            for index, width in enumerate(_widths(part, console.width))
        ]
        for row, cells in zip(part.rows, zip(*columns, strict=True), strict=True):
            if row.rule_above:
                grid.add_section()
            grid.add_row(*cells, style="cyan" if row.headline else None)
        console.print()
        console.print(grid)


def _signs(table: Table, index: int) -> int:
    return max((len(cell.signs) for cell in table.column(index) if cell.number), default=0)


def _widths(table: Table, limit: int) -> list[int]:
    """Numbers never wrap; headers and texts do, where the table would not fit otherwise."""
    whole, tight = [], []
    for index, header in enumerate(table.columns):
        cells = table.column(index)
        numbers = [len(str(c)) - len(c.signs) + _signs(table, index) for c in cells if c.number]
        texts = [str(cell) for cell in (header, *cells) if not cell.number]
        words = [cell_len(word) for text in texts for word in _words(text)]
        whole.append(max([*numbers, *map(cell_len, texts)]))
        labels = [cell_len(c.main) for c in (header, *cells) if c.style or c.interval]
        tight.append(max([*numbers, *(min(n, WIDEST_TEXT) for n in words + labels), 1]))
    widths = [max(least, min(most, WIDEST_TEXT)) for least, most in zip(tight, whole, strict=True)]
    spare = limit - sum(widths) - GAP * (len(widths) - 1)
    if spare < 0 and sum(tight) + GAP * (len(widths) - 1) <= limit:
        widths, spare = tight, limit - sum(tight) - GAP * (len(widths) - 1)
    for index in sorted(range(len(widths)), key=lambda index: whole[index] - widths[index]):
        extra = max(0, min(spare, whole[index] - widths[index]))
        widths[index] += extra
        spare -= extra
    return widths


def _words(text: str) -> list[str]:
    """A line may end at a space, or after the plus in a list of attacks."""
    return re.findall(r"[^ +]*[ +]+|[^ +]+", text)


def _wrapped(text: str, width: int, console: Console) -> Text:
    lines = [""]
    for word in _words(text):
        if lines[-1] and cell_len(lines[-1] + word.rstrip()) > width:
            lines.append("")
        lines[-1] += word
    folded = Text("\n".join(line.rstrip() for line in lines)).wrap(console, width, overflow="fold")
    return Text("\n").join(folded)


def _text(cell: Cell, signs: int, width: int, console: Console) -> Text:
    if not cell.number:
        return _wrapped(str(cell), width, console)
    number = Text(str(replace(cell, marks=())), "bold" if cell.bold else "")
    # Padded here, since Rich would pull the digits of an unmarked number out of line.
    padding = " " * (width - len(number) - signs)
    return Text.assemble(padding, number, (cell.signs, "yellow"), justify="left")


def _print_notes(notes: list[str], console: Console) -> None:
    if notes:
        console.print()
    for note in dict.fromkeys(notes):
        _say(note, console, "dim")


def _print_concern(concern: Concern, console: Console) -> None:
    console.print()
    for message, places in concern.findings.items():
        _say(message, console, lead="! ")
        for place in places:
            _say(place, console, "dim", lead="    ")
    _say(f"What to do: {concern.advice}", console, lead="  ")


def _say(text: str, console: Console, style: str = "", lead: str = "") -> None:
    for number, line in enumerate(_wrapped(text, console.width - len(lead), console).split()):
        console.print(
            Text.assemble((" " * len(lead) if number else lead, "yellow"), (line.plain, style))
        )
