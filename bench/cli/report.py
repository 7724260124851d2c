"""`bench report`"""

from functools import partial

import typer

from bench.cli import options


def command(out: options.Stores = None) -> None:
    """Write <out>/report/index.html, with LaTeX tables beside it, from the records alone."""
    from bench.store.reading import read_stores
    from reports.build import write_report

    collection = read_stores(out or options.DEFAULT_STORE, partial(typer.echo, err=True))
    print(f"Report: {write_report(collection, collection.stores[0].report)}")
