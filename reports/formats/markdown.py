"""Tables in GitHub's Markdown."""

import re
from collections.abc import Iterable

from reports.model.table import Cell, Table


def table(whole: Table) -> str:
    sides = ["--:" if whole.numeric(index) else ":--" for index in range(len(whole.columns))]
    grid = [_line(map(_cell, whole.columns)), _line(sides)]
    grid += [_line(map(_cell, row.cells)) for row in whole.rows]
    notes = map(escape, whole.all_notes)
    return "\n\n".join([escape(whole.title), "\n".join(grid), *notes]) + "\n"


def escape(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&|~$]", r"\\\g<0>", text)


def _cell(cell: Cell) -> str:
    main = f"**{escape(cell.main)}**" if cell.bold else escape(cell.main)
    return main + escape(cell.spread + cell.tail)


def _line(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"
