"""Fitting a table into a width in characters, for the terminal and for paper."""

import math
import re
import textwrap
from collections.abc import Sequence
from dataclasses import replace

from rich.cells import cell_len

from reports.model.table import Cell, Table

GAP = 2
WIDEST_NAME = 26
BREAKS = re.compile(r"((?<!\d) +|(?<=\+)(?=[a-z]))")
"""A line may end after the plus in a list of attacks, or at a space that follows no number."""


def wrap(text: str, width: int, *, whole_words: bool = False) -> list[str]:
    """With `whole_words`, only a word longer than any name's usual length is broken."""
    if whole_words:
        width = max(width, min(max(map(len, BREAKS.split(text))), WIDEST_NAME))
    wrapper = textwrap.TextWrapper(max(width, 2), break_on_hyphens=False)
    wrapper.wordsep_simple_re = BREAKS
    return wrapper.wrap(text) or [""]


def cell_lines(cell: Cell, width: int, *, whole_words: bool = False) -> list[str]:
    """A detail that does not fit beside its name goes under it."""
    apart = cell.detail and cell_len(str(cell)) > width
    texts = [cell.main, cell.tail.lstrip()] if apart else [str(cell)]
    return [line for text in texts for line in wrap(text, width, whole_words=whole_words)]


def column_widths(table: Table, limit: int) -> list[int]:
    """Numbers never wrap. Texts do, as far as it takes to fit the limit."""
    tight, whole = map(
        list, zip(*(_needs(table, i) for i in range(len(table.columns))), strict=True)
    )
    spare = limit - sum(tight) - GAP * (len(tight) - 1)
    if spare < 0:  # It will be split anyway, so the names of its rows may as well stay whole.
        for index in range(table.row_headers):
            tight[index] = max(tight[index], min(whole[index], WIDEST_NAME))
    for _ in range(spare):
        if wanting := [index for index, width in enumerate(tight) if width < whole[index]]:
            tight[min(wanting, key=tight.__getitem__)] += 1
    return tight


def split(table: Table, widths: Sequence[float], limit: float) -> list[Table]:
    """Even parts within the limit, each with the row headers and at least one more column."""
    room = limit - sum(widths[: table.row_headers])
    columns = range(table.row_headers, len(widths))
    full = _pack(columns, widths, room, len(columns))
    even = _pack(columns, widths, room, math.ceil(len(columns) / len(full)))
    if len(parts := min(even, full, key=len)) == 1:
        return [table]
    return [_filled(table.select([*range(table.row_headers), *part])) for part in parts]


def _filled(part: Table) -> Table:
    rows = [row for row in part.rows if any(map(str, row.cells[part.row_headers :]))]
    return replace(part, rows=rows or part.rows)


def _pack(columns: range, widths: Sequence[float], room: float, most: int) -> list[list[int]]:
    parts: list[list[int]] = [[]]
    for index in columns:
        used = sum(widths[taken] for taken in parts[-1])
        if parts[-1] and (len(parts[-1]) == most or used + widths[index] > room):
            parts.append([])
        parts[-1].append(index)
    return parts


def _needs(table: Table, index: int) -> tuple[int, int]:
    """A column's width with all its texts wrapped, and with none."""
    cells = [table.columns[index], *table.column(index)]
    tail = len(table.longest_tail(index).tail)
    numbers = [len(cell.main + cell.spread) + tail for cell in cells if cell.number]
    texts = {str(cell) for cell in cells if not cell.number}
    words = [word for text in texts for word in BREAKS.split(text)]
    labels = [cell.main for cell in cells if cell.style]
    unbroken = [min(cell_len(text), WIDEST_NAME) for text in words + labels]
    return max([1, *numbers, *unbroken]), max([1, *numbers, *map(cell_len, texts)])
