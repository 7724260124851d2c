"""What a store's files are for, and which of them can go. It needs no torch."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pydantic import BaseModel
from safetensors import SafetensorError, safe_open

from reports.records.collection import Collection
from reports.records.layout import Layout

OUR_NAME = re.compile(r"[0-9a-f]{16}\.(safetensors|npz|txt)")


class Kind(StrEnum):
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


CHEAP = (Kind.PRECOMPUTED, Kind.LOGS, Kind.STALE)
DEAR = (Kind.WEIGHTS, Kind.OTHER_WEIGHTS, Kind.CHECKPOINTS, Kind.OUTCOMES)


@dataclass(frozen=True)
class Item:
    path: Path
    kind: Kind
    size: int


class _MeasuredOn(BaseModel):
    weights: str


def take_inventory(collection: Collection) -> list[Item]:
    """Of the collection's first store. Files that a user put there are not part of it."""
    layout = collection.stores[0]
    kinds = dict(_classify(layout, collection)) | dict.fromkeys(layout.partial_files(), Kind.STALE)
    items = []
    for path, kind in kinds.items():
        try:
            items.append(Item(path, kind, path.stat().st_size))
        except FileNotFoundError:
            continue  # A running command has replaced it.
    return items


def _classify(layout: Layout, collection: Collection) -> Iterator[tuple[Path, Kind]]:
    models = collection.models.values()
    members = {key for model in models for key in model.units}
    weights = {model.weights for model in models}
    results = {result.id for result in collection.results}
    # What a damaged record referred to is unknown, and is what it will be made from.
    sure = not collection.damaged
    finished = set()

    for folder, kind in ((layout.records, Kind.RECORDS), (layout.report, Kind.REPORT)):
        yield from ((path, kind) for path in folder.rglob("*") if path.is_file())
    for path in _ours(layout.units / "members"):
        finished.add(path.stem)
        yield path, Kind.WEIGHTS if path.stem in members else Kind.OTHER_WEIGHTS
    for path in _ours(layout.units / "outcomes"):
        current = _measured_weights(path) in weights
        if current:
            finished.add(path.stem)
        yield path, Kind.STALE if sure and not current else Kind.OUTCOMES
    for path in _ours(layout.units / "checkpoints"):
        yield path, Kind.STALE if path.stem in finished else Kind.CHECKPOINTS
    for path in [*_ours(layout.samples), *_ours(layout.adversarial)]:
        yield path, Kind.STALE if sure and path.stem not in results else Kind.IMAGES
    yield from ((path, Kind.PRECOMPUTED) for path in _ours(layout.units / "precomputed"))
    yield from ((path, Kind.LOGS) for path in _ours(layout.logs))


def _ours(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.glob("*")) if OUR_NAME.fullmatch(path.name)]


def _measured_weights(path: Path) -> str | None:
    try:
        with safe_open(path, "numpy") as file:
            return _MeasuredOn.model_validate_json(file.metadata()["info"]).weights
    except (FileNotFoundError, SafetensorError, ValueError, KeyError, TypeError):
        return None
