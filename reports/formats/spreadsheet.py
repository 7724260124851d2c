"""The report's CSV files, which are safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from reports.model.table import Cell, Row, Table

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def sheet(header: Sequence[str], rows: Iterable[Iterable[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    output = io.StringIO()
    for row in (header, *rows):
        csv.writer(output, lineterminator="\n").writerow(
            f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value
            for value in row
        )
    return output.getvalue()


def line(values: Iterable[object]) -> str:
    """Fields of a row. The extra one keeps the writer from quoting a lone empty field."""
    return sheet([], [[*values, ""]])[1:-2]


def within_quotes(text: str) -> str:
    return text.replace('"', '""')


def table(whole: Table) -> str:
    fields = [(index, *field) for index, own in enumerate(fields_of(whole)) for field in own]
    rows = (
        [*(read(row.cells[index]) for index, _, read in fields), _caveats(whole, row)]
        for row in whole.rows
    )
    return sheet([*(name for _, name, _ in fields), "Caveats"], rows)


def fields_of(whole: Table) -> list[list[tuple[str, Callable[[Cell], object]]]]:
    """Numbers stay numbers: a column's errors, intervals and remarks get their own fields."""
    return [
        [(_name(heading) + suffix, read) for suffix, read in _fields(whole, index)]
        for index, heading in enumerate(whole.columns)
    ]


def _fields(whole: Table, index: int) -> list[tuple[str, Callable[[Cell], object]]]:
    cells = whole.column(index)
    fields: list[tuple[str, Callable[[Cell], object]]] = [("", _content)]
    if cells and all(cell.interval and cell.value is None for cell in cells):
        return [(" from", lambda cell: _end(cell, 0)), (" to", lambda cell: _end(cell, 1))]
    if any(cell.spread for cell in cells):
        fields.append((" standard error", lambda cell: _rounded(cell.error)))
    if any(cell.number and cell.detail for cell in cells):
        fields.append((" remark", lambda cell: cell.detail))
    return fields


def _content(cell: Cell) -> object:
    return _rounded(cell.value) if cell.number else _name(cell)


def _end(cell: Cell, side: int) -> float | None:
    return _rounded(cell.interval[side]) if cell.interval else None


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, 6)


def _name(cell: Cell) -> str:
    return str(replace(cell, footnotes=()))


def _caveats(whole: Table, row: Row) -> str:
    caveats = [footnote.name for footnote in whole.footnotes]
    for header, cell in zip(whole.columns, row.cells, strict=True):
        caveats += [
            f"{footnote.name} in {_name(header)}"
            for footnote in (*header.footnotes, *cell.footnotes)
        ]
    return "; ".join(caveats)
