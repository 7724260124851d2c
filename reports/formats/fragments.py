"""A table's cells as each format writes them. The page's downloads only join those shown."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from reports.formats import latex, markdown, spreadsheet
from reports.formats.tex_text import escape
from reports.model.table import Cell, Table
from reports.text import one_line

FORMATS = {
    "tex": {
        "label": "LaTeX",
        "template": latex.FLOAT,
        "first": latex.NEEDS,
        "captions": [latex.CAPTION, latex.CONTINUED],
        "line": ["", " & ", latex.END_OF_ROW],
        "rule": latex.RULE,
        "betweenNotes": " ",
        "columnWidth": latex.COLUMN_WIDTH,
        "pageWidth": latex.PAGE_WIDTH,
        "mostLines": latex.MOST_LINES,
    },
    "md": {
        "label": "Markdown",
        "template": "@title@\n\n@head@\n@body@\n\n@notes@\n",
        "line": ["| ", " | ", " |"],
        "betweenNotes": "\n\n",
    },
    "csv": {"label": "CSV", "template": "@head@\n@body@\n", "line": ["", ",", ""]},
}


def fragments(table: Table) -> dict[str, object]:
    columns, fields = latex.columns_of(table), spreadsheet.fields_of(table)
    indices = range(len(columns))
    tex = _texts(table, escape) | {
        "heads": [[latex.heading(table.columns[i], columns[i]) for i in indices]],
        "cells": [
            [
                _forms(row.cells[i], partial(latex.cell, column=columns[i], row=row), escape)
                for i in indices
            ]
            for row in table.rows
        ],
        "specs": [column.spec for column in columns],
        "widths": [column.width for column in columns],
        "heights": [latex.height(row, columns) for row in table.rows],
    }
    md = _texts(table, markdown.escape) | {
        "heads": [list(map(markdown.cell, table.columns)), markdown.sides(table)],
        "cells": [
            [_forms(cell, markdown.cell, markdown.escape) for cell in row.cells]
            for row in table.rows
        ],
    }

    def csv_cell(cell: Cell, index: int) -> object:
        def write(each: Cell) -> str:
            return spreadsheet.line(read(each) for _, read in fields[index])

        return _forms(cell, write, spreadsheet.within_quotes)

    csv = {
        "heads": [[spreadsheet.line(name for name, _ in own) for own in fields]],
        "cells": [[csv_cell(row.cells[i], i) for i in indices] for row in table.rows],
    }
    return {"tex": tex, "md": md, "csv": csv}


def _forms(cell: Cell, write: Callable[[Cell], str], escaped: Callable[[str], str]) -> object:
    """One text; or two, plain and bold; or a list's items and what stands around them."""
    if cell.parts:
        before, _, after = write(replace(cell, parts=(Cell("ITEMS,"),))).rpartition("ITEMS,")
        return {"around": [before, after], "parts": [escaped(part.main) for part in cell.parts]}
    forms = [write(replace(cell, bold=bold)) for bold in (False, True) if cell.competes]
    return forms if len(set(forms)) > 1 else write(cell)


def _texts(table: Table, escaped: Callable[[str], str]) -> dict[str, object]:
    plain = [*table.all_notes, table.if_filtered, *(cell.text for cell in table.lists)]
    plain += [part.text for cell in table.lists for part in cell.parts]
    texts = {one_line(text): escaped(one_line(text)) for text in plain}
    return {"title": escaped(table.title), "texts": {k: v for k, v in texts.items() if k != v}}
