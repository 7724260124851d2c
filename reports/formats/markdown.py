"""Tables in GitHub's Markdown."""

import re
from collections.abc import Iterable

from reports.model.table import Cell, Table


def table(whole: Table) -> str:
    grid = [_line(map(cell, whole.columns)), _line(sides(whole))]
    grid += [_line(map(cell, row.cells)) for row in whole.rows]
    notes = map(escape, whole.all_notes)
    return "\n\n".join([escape(whole.title), "\n".join(grid), *notes]) + "\n"


def escape(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&|~$]", r"\\\g<0>", text)


def sides(whole: Table) -> list[str]:
    return ["--:" if whole.numeric(index) else ":--" for index in range(len(whole.columns))]


def cell(each: Cell) -> str:
    emphasis = "**" if each.bold else "*" if each.italic else ""
    return emphasis + escape(each.main) + emphasis + escape(each.spread + each.tail)


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
