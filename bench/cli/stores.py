"""The subcommands that work on a store's records, and so need no torch."""

from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from bench.config.request import DEFAULT_STORE
from bench.errors import InputError

Stores = Annotated[
    list[Path] | None,
    Option("--out", metavar="DIR", help="The store, runs by default. Repeat it to merge several."),
]
Out = Annotated[Path, Option("--out", metavar="DIR", help="The store.")]
Weights = Annotated[
    bool, Option("--weights", help="Also free all weights, checkpoints and attack outcomes.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Show what would go, and remove nothing.")]
Baseline = Annotated[Path, Argument(metavar="BASELINE.json", help="The file to compare with.")]
Update = Annotated[bool, Option("--update", help="Write the store's results to the file instead.")]
Tolerance = Annotated[
    float | None,
    Option(metavar="POINTS", help="How far accuracy may move; the file's by default, at first 1."),
]
FailUnder = Annotated[
    float | None, Option(metavar="PERCENT", help="Also fail if a robust accuracy is below this.")
]
Junit = Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")]
Summary = Annotated[
    Path | None, Option(metavar="FILE", help="The Markdown summary; <out>/check.md by default.")
]

_log = partial(typer.echo, err=True)


class Format(StrEnum):
    CSV = "csv"
    JSON = "json"


def results(
    out: Stores = None,
    format: Annotated[
        Format, Option(case_sensitive=False, help="JSON is a list of rows.")
    ] = Format.CSV,
    matrices: Annotated[
        bool, Option("--matrices", help="A row for each cell of the transfer matrices instead.")
    ] = False,
) -> None:
    """Print one row for each result."""
    from bench.store.reading import read_stores
    from reports.formats import flat_rows as rows

    collection = read_stores(out or DEFAULT_STORE, _log)
    found = rows.matrix_rows(collection) if matrices else rows.result_rows(collection)
    columns = rows.MATRIX_COLUMNS if matrices else rows.RESULT_COLUMNS
    print(rows.to_json(found) if format is Format.JSON else rows.to_csv(found, columns), end="")


def _only(metavar: str, what: str) -> Any:
    return Option(metavar=metavar, help=f"Show only these {what}.")


def report(
    out: Stores = None,
    defense: Annotated[list[str] | None, _only("A,B", "defenses, in this order")] = None,
    dataset: Annotated[list[str] | None, _only("A,B", "datasets")] = None,
    attack: Annotated[list[str] | None, _only("A,B", "attacks and suites")] = None,
    eps: Annotated[list[str] | None, _only("0.01,8/255", "budgets")] = None,
    rename: Annotated[
        list[str] | None, Option(metavar="OLD=NEW", help="Show a model under another name.")
    ] = None,
    to: Annotated[
        Path | None, Option(metavar="DIR", help="Where to write; <out>/report by default.")
    ] = None,
) -> None:
    """Write the page, with LaTeX tables and PDF figures beside it, from the records alone."""
    from bench.store.reading import selection_of, write_chosen

    selection = selection_of(defense, dataset, attack, eps)
    names = dict(pair.partition("=")[::2] for pair in rename or ())
    print(f"Report: {write_chosen(out or DEFAULT_STORE, selection, to, _log, names)}")


def show_store(out: Out = DEFAULT_STORE) -> None:
    """List the store's models, and what takes its space."""
    from rich.console import Console

    from bench.store.cleaning import models_table, space_table, take_inventory
    from bench.store.reading import read_stores
    from reports.formats.terminal import print_table

    collection = read_stores(out, _log)
    items, console = take_inventory(collection), Console()
    if collection.models:
        print_table(models_table(collection, items), console)
    print_table(space_table(items, "Space."), console)


def clean(out: Out = DEFAULT_STORE, weights: Weights = False, dry_run: DryRun = False) -> None:
    """Free what is stale or cheap to make again. Records always stay."""
    from rich.console import Console

    from bench.store.cleaning import free, space_table
    from reports.formats.terminal import print_table

    items = free(out, weights=weights, dry_run=dry_run, log=_log)
    if items:
        print_table(space_table(items, "Would be freed." if dry_run else "Freed."), Console())
    else:
        print("There is nothing to free.")


def check(
    baseline: Baseline,
    out: Stores = None,
    update: Update = False,
    tolerance: Tolerance = None,
    fail_under: FailUnder = None,
    junit: Junit = None,
    summary: Summary = None,
) -> None:
    """Compare the store with a baseline: exit 0 within tolerance, 1 if not, 2 on bad input."""
    from rich.console import Console

    from bench.gate import checking, output
    from reports.text import counted

    flags = checking.tolerance_flags(tolerance, fail_under)
    baseline, stores = baseline.expanduser(), out or [DEFAULT_STORE]
    if update:
        if junit or summary:
            raise InputError("--update compares nothing, so it has no --junit or --summary.")
        count = checking.update(baseline, stores, flags, _log)
        print(f"Wrote {counted(count, 'result')} to {baseline}.")
        return
    summary = summary or stores[0] / "check.md"
    if baseline.resolve() in (path.expanduser().resolve() for path in (junit, summary) if path):
        raise InputError(f"--junit and --summary must not overwrite the baseline, {baseline}.")
    comparison = checking.check(baseline, stores, flags, _log)
    _write(summary.expanduser(), output.as_markdown(comparison))
    if junit:
        _write(junit.expanduser(), output.as_junit(comparison, baseline.name))
    output.print_comparison(comparison, Console())
    if comparison.failures:
        raise typer.Exit(1)


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, "utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}.") from error
