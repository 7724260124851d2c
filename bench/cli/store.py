"""`bench store` and `bench clean`"""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from bench.cli import options

Out = Annotated[Path, Option("--out", metavar="DIR", help="The store.")]
Weights = Annotated[
    bool, Option("--weights", help="Also free all weights, checkpoints and attack outcomes.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Show what would go, and remove nothing.")]


def show(out: Out = options.DEFAULT_STORE) -> None:
    """List the store's models, and what takes its space."""
    from rich.console import Console

    from bench.store.cleaning import models_table, space_table, take_inventory
    from bench.store.reading import read_stores
    from reports.formats.terminal import print_table

    collection = read_stores(out, partial(typer.echo, err=True))
    items, console = take_inventory(collection), Console()
    if collection.models:
        print_table(models_table(collection, items), console)
    print_table(space_table(items, "Space."), console)


def clean(
    out: Out = options.DEFAULT_STORE, weights: Weights = False, dry_run: DryRun = False
) -> None:
    """Free what is stale or cheap to make again. Records always stay."""
    from rich.console import Console

    from bench.store.cleaning import free, space_table
    from reports.formats.terminal import print_table

    items = free(out, weights=weights, dry_run=dry_run, tell=partial(typer.echo, err=True))
    if items:
        print_table(space_table(items, "Would be freed." if dry_run else "Freed."), Console())
    else:
        print("There is nothing to free.")
