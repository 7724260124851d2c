"""Showing what a store holds, and freeing its space."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from bench.errors import BenchError
from bench.store.inventory import CHEAP, DEAR, Item, Kind, take_inventory
from bench.store.locks import alone_in
from bench.store.reading import read_stores
from reports.model.table import Cell, Row, Table
from reports.records.collection import Collection
from reports.text import assignments

FREED_BY = dict.fromkeys(CHEAP, "clean") | dict.fromkeys(DEAR, "clean --weights")


def free(out: Path, *, weights: bool, dry_run: bool, tell: Callable[[str], None]) -> list[Item]:
    """Remove what is stale or cheap to make again, and never a record."""
    layout = read_stores(out, tell).stores[0]
    with alone_in(layout) as alone:
        if not alone and not dry_run:
            raise BenchError(f"Another command is at work in {out}, so nothing was freed.")
        # Read again: a command may have finished since.
        items = take_inventory(read_stores(out, lambda message: None))
        unwanted = [item for item in items if item.kind in CHEAP + (DEAR if weights else ())]
        for item in [] if dry_run else unwanted:
            item.path.unlink(missing_ok=True)
    return unwanted


def models_table(collection: Collection, items: Sequence[Item]) -> Table:
    kept = {item.path.stem for item in items if item.kind is Kind.WEIGHTS}
    counts = Counter(record.model for record in [*collection.results, *collection.matrices])
    rows = []
    for model in sorted(collection.models.values(), key=lambda m: (m.data.name, m.label, m.seed)):
        weights = "kept" if kept.issuperset(model.units) else "freed"
        facts = f"{model.members} × {model.arch}, {model.data.name}, {model.preset}"
        cells = [
            Cell(model.id),
            Cell(f"{model.label}: {facts}, seed {model.seed}", assignments(model.changed)),
            Cell(value=counts[model.id], digits=0),
            Cell(weights if model.units else "external"),
        ]
        rows.append(Row(cells))
    columns = [Cell(name) for name in ("Id", "Model", "Results", "Weights")]
    return Table("models", f"Models in {collection.stores[0].root}.", columns, rows)


def space_table(items: Sequence[Item], caption: str) -> Table:
    def row(name: str, own: Sequence[Item], command: str) -> Row:
        size = Cell(value=sum(item.size for item in own) / 1e6)
        cells = [Cell(name), Cell(value=len(own), digits=0), size, Cell(command)]
        return Row(cells, rule_above=own is items)

    groups = {kind: [item for item in items if item.kind is kind] for kind in Kind}
    rows = [row(kind, own, FREED_BY.get(kind, "")) for kind, own in groups.items() if own]
    columns = [Cell(name) for name in ("What", "Files", "MB", "Freed by")]
    return Table("space", caption, columns, [*rows, row("all", items, "")])
