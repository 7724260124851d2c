"""`bench results`"""

from enum import StrEnum
from functools import partial
from typing import Annotated

import typer

from bench.cli import options


class Format(StrEnum):
    CSV = "csv"
    JSON = "json"


def command(
    out: options.Stores = None,
    format: Annotated[
        Format, typer.Option(case_sensitive=False, help="JSON is a list of rows.")
    ] = Format.CSV,
    matrices: Annotated[
        bool,
        typer.Option("--matrices", help="A row for each cell of the transfer matrices instead."),
    ] = False,
) -> None:
    """Print one row for each result."""
    from bench.store.reading import read_stores
    from reports.formats import flat_rows as rows

    collection = read_stores(out or options.DEFAULT_STORE, partial(typer.echo, err=True))
    found = rows.matrix_rows(collection) if matrices else rows.result_rows(collection)
    columns = rows.MATRIX_COLUMNS if matrices else rows.RESULT_COLUMNS
    print(rows.to_json(found) if format is Format.JSON else rows.to_csv(found, columns), end="")
