"""Tables and text in a terminal."""

import rich.box
import rich.table
from rich.console import Console, JustifyMethod
from rich.text import Text

from reports.formats.fitting import GAP, cell_lines, column_widths, split, wrap
from reports.model.table import Cell, Table

RULES = rich.box.Box("    \n    \n ── \n    \n ── \n ── \n    \n    \n")


def print_table(table: Table, console: Console) -> None:
    """Print a table with its notes. One that is too wide comes in parts, and is never cut."""
    print_grid(table, console)
    print_notes(table.all_notes, console)


def print_grid(table: Table, console: Console) -> None:
    console.print()
    say(table.title, console, "bold")
    widths = [width + GAP for width in column_widths(table, console.width)]
    for part in split(table, widths, console.width + GAP):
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
    return Text.assemble(
        padding, number, cell.bracketed_detail, (cell.signs, "yellow"), justify="left"
    )


def print_notes(notes: list[str], console: Console) -> None:
    if notes:
        console.print()
    for note in sorted(dict.fromkeys(notes), key=lambda note: not note[0].isalnum()):
        say(note, console, "dim")


def say(text: str, console: Console, style: str = "", lead: str = "") -> None:
    for number, line in enumerate(wrap(text, console.width - len(lead))):
        console.print(Text.assemble((" " * len(lead) if number else lead, "yellow"), (line, style)))
