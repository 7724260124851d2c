"""Classifying a store's files, and freeing those that can go. It needs no torch."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from safetensors import SafetensorError, safe_open

from bench.errors import BenchError
from bench.store.locks import alone_in
from bench.store.reading import read_stores
from reports.model.table import Cell, Row, Table
from reports.records.collection import Collection
from reports.records.layout import Layout
from reports.text import assignments

OUR_NAME = re.compile(r"[0-9a-f]{16}\.(safetensors|npz|txt)")


class FileKind(StrEnum):
    RECORDS = "records"
    WEIGHTS = "weights of the models"
    OTHER_WEIGHTS = "other weights: surrogates, held out, replaced"
    CHECKPOINTS = "checkpoints of unfinished work"
    OUTCOMES = "attack outcomes"
    IMAGES = "saved images"
    REPORT = "report"
    PRECOMPUTED = "precomputed images"
    LOGS = "logs of failed units"
    STALE = "stale and half-written files"


CHEAP = (FileKind.PRECOMPUTED, FileKind.LOGS, FileKind.STALE)
EXPENSIVE = (FileKind.WEIGHTS, FileKind.OTHER_WEIGHTS, FileKind.CHECKPOINTS, FileKind.OUTCOMES)


@dataclass(frozen=True)
class StoredFile:
    path: Path
    kind: FileKind
    size: int


def take_inventory(collection: Collection) -> list[StoredFile]:
    """List the files of the collection's first store, except those that a user put there."""
    layout = collection.stores[0]
    kinds = dict(_classify(layout, collection))
    kinds |= dict.fromkeys(layout.partial_files(), FileKind.STALE)
    items = []
    for path, kind in kinds.items():
        with suppress(FileNotFoundError):  # A running command has replaced it.
            items.append(StoredFile(path, kind, path.stat().st_size))
    return items


def _classify(layout: Layout, collection: Collection) -> Iterator[tuple[Path, FileKind]]:
    models = collection.models.values()
    members = {key for model in models for key in model.units}
    weights = {model.weights for model in models}
    results = {result.id for result in collection.results}
    # What a damaged record referred to is unknown, and is what it will be made from.
    sure = not collection.damaged
    finished = set()

    for folder, kind in ((layout.records, FileKind.RECORDS), (layout.report, FileKind.REPORT)):
        yield from ((path, kind) for path in folder.rglob("*") if path.is_file())
    for path in _ours(layout.units / "members"):
        finished.add(path.stem)
        yield path, FileKind.WEIGHTS if path.stem in members else FileKind.OTHER_WEIGHTS
    for path in _ours(layout.units / "outcomes"):
        current = _measured_weights(path) in weights
        if current:
            finished.add(path.stem)
        yield path, FileKind.STALE if sure and not current else FileKind.OUTCOMES
    for path in _ours(layout.units / "checkpoints"):
        yield path, FileKind.STALE if path.stem in finished else FileKind.CHECKPOINTS
    for path in [*_ours(layout.samples), *_ours(layout.adversarial)]:
        yield path, FileKind.STALE if sure and path.stem not in results else FileKind.IMAGES
    yield from ((path, FileKind.PRECOMPUTED) for path in _ours(layout.units / "precomputed"))
    yield from ((path, FileKind.LOGS) for path in _ours(layout.logs))


def _ours(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.glob("*")) if OUR_NAME.fullmatch(path.name)]


def _measured_weights(path: Path) -> str | None:
    try:
        with safe_open(path, "numpy") as file:
            return str(json.loads(file.metadata()["info"])["weights"])
    except (FileNotFoundError, SafetensorError, ValueError, KeyError, TypeError):
        return None


FREED_BY = dict.fromkeys(CHEAP, "clean") | dict.fromkeys(EXPENSIVE, "clean --weights")


def free(
    out: Path, *, weights: bool, dry_run: bool, log: Callable[[str], None]
) -> list[StoredFile]:
    """Remove what is stale or cheap to make again, and never a record."""
    layout = read_stores(out, log).stores[0]
    with alone_in(layout) as alone:
        if not alone and not dry_run:
            raise BenchError(f"Another command is at work in {out}, so nothing was freed.")
        # Read again: a command may have finished since.
        items = take_inventory(read_stores(out, lambda message: None))
        unwanted = [item for item in items if item.kind in CHEAP + (EXPENSIVE if weights else ())]
        for item in [] if dry_run else unwanted:
            item.path.unlink(missing_ok=True)
    return unwanted


def models_table(collection: Collection, items: Sequence[StoredFile]) -> Table:
    kept = {item.path.stem for item in items if item.kind is FileKind.WEIGHTS}
    counts = Counter(record.model for record in collection.measured)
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


def space_table(items: Sequence[StoredFile], caption: str) -> Table:
    def row(name: str, own: Sequence[StoredFile], command: str) -> Row:
        size = Cell(value=sum(item.size for item in own) / 1e6)
        cells = [Cell(name), Cell(value=len(own), digits=0), size, Cell(command)]
        return Row(cells, rule_above=own is items)

    groups = {kind: [item for item in items if item.kind is kind] for kind in FileKind}
    rows = [row(kind, own, FREED_BY.get(kind, "")) for kind, own in groups.items() if own]
    columns = [Cell(name) for name in ("What", "Files", "MB", "Freed by")]
    return Table("space", caption, columns, [*rows, row("all", items, "")])
