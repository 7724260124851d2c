"""A unit that works through the attacked images chunk by chunk, and can resume after any."""

import time
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal
from weakref import WeakKeyDictionary

import torch
from pydantic import BaseModel
from torch import Tensor, nn

from attacks.contract import Finding
from bench.data import load
from bench.devices.memory import keep_freed_memory
from bench.devices.precision import full_float32
from bench.devices.provenance import provenance
from bench.devices.seeding import seeded
from bench.measure.scoring import Scorer
from bench.measure.spec import EnsembleSpec
from bench.models.tuning import forward_operations, is_built_in
from bench.plugins.registry import Origin
from bench.store.cache import Store
from bench.store.units import Context, Unit
from bench.train.batches import to_float
from defenses.recipe import derive_seed
from reports.records import Provenance, StoredFinding

HARNESS_VERSION = 1
SAMPLE_IMAGES = 8
CHECKPOINT_BYTES_PER_SECOND = 2**20
MAX_CHUNK = 500
# A pretrained network has so many weights that reading them for one photo wastes a third of a pass.
FEWEST_PHOTOS = 4
# On a CPU, 64 CIFAR images: about what keeps a ResNet-20's activations in the cache.
CHUNK_PIXELS = {"cpu": 64 * 32 * 32, "cuda": 500 * 32 * 32}
RESNET20_OPERATIONS_PER_PIXEL = 80_000
MOST_GROWTH = 4

Columns = dict[str, Tensor]
"""Tensors with a row for each image, among them `eligible`, true for those to work on."""

# A command has a store of its own, so it prepares each model once and lets go of it at its end.
_last_scorer = WeakKeyDictionary[Store, dict[object, Scorer]]()


@dataclass(frozen=True)
class AttackedImages:
    """The attacked images, on the CPU."""

    indices: list[int]
    pixels: Tensor
    labels: Tensor
    sampling: Literal["first", "stratified"]

    def batch(self, rows: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        return to_float(self.pixels[rows].to(device)), self.labels[rows].to(device)


class UnitNotes(BaseModel):
    """The facts that are stored beside a unit's columns."""

    weights: str
    provenance: Provenance
    seconds: float = 0.0
    passes: int | None = None
    """How many passes an attack made, if they were counted."""
    flags: list[StoredFinding] = []
    measures: dict[str, float] = {}

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            if finding.code not in (flag.code for flag in self.flags):
                self.flags.append(StoredFinding.model_validate(finding, from_attributes=True))


@dataclass
class Work:
    """The model, images and notes of a running unit."""

    context: Context
    scorer: Scorer
    images: AttackedImages
    notes: UnitNotes
    chunk_size: int = 1

    def batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.images.batch(rows, self.context.device)


@dataclass(frozen=True, eq=False)
class ChunkedUnit(Unit):
    """A subclass gives its `name`, `begin` and `do_chunk`, and `parameters` if it has settings."""

    kind: ClassVar[str] = "outcomes"
    name: ClassVar[str]
    """The word that stands for this kind of unit in keys."""
    version: ClassVar[int] = 1
    """Raise it when the same parameters would give other columns."""

    spec: EnsembleSpec
    count: int
    """How many images it covers."""

    @property
    def title(self) -> str:
        return f"{self.name} of {self.spec.title}"

    @property
    def parameters(self) -> dict[str, Any]:
        """The settings that decide the columns, as JSON data. Only `eps` must cost no time."""
        return {}

    @property
    def plugins(self) -> Sequence[Origin]:
        return self.spec.weights.plugins

    @property
    def needs(self) -> Sequence[Unit]:
        return self.spec.weights.needs

    @property
    def versions(self) -> Mapping[str, int | str]:
        return {"harness": HARNESS_VERSION, self.name: self.version}

    @property
    def copies(self) -> int:
        """How many places of a batch one image can fill."""
        return 1

    @abstractmethod
    def begin(self, work: Work) -> Columns:
        """Return the columns before any work. It is not called when the unit resumes."""

    @abstractmethod
    def do_chunk(self, work: Work, rows: Tensor, columns: Columns) -> None:
        """Fill in these rows; change nothing until all of their work has succeeded."""

    def passes(self) -> tuple[float, float]:
        """Count an image's passes through a member, without a gradient and with, for a dry run."""
        return self.spec.members, 0

    def seconds_beside_passes(self, device: torch.device) -> float:
        """Time an image's other work, for a dry run."""
        return 0.0

    def images(self) -> AttackedImages:
        indices, pixels, labels, sampling = load(self.spec.source).attacked(self.count)
        return AttackedImages(
            indices.tolist(), torch.from_numpy(pixels), torch.from_numpy(labels), sampling
        )

    def images_at_once(self, work: Work, sample: Tensor) -> int:
        return chunk_size(work.scorer.plain.members[0], sample)

    def image_seeds(self, work: Work, rows: Tensor) -> list[int]:
        indices = work.images.indices
        return [derive_seed(self.spec.seed, "attack", indices[row]) for row in rows.tolist()]

    def identity(self) -> object:
        # Not the training, which `bench eval RUN` does not need: the spec's key stands for it.
        needs = [unit.key for unit in self.needs if unit not in self.spec.weights.needs]
        return [self.versions, self.spec.key, self.count, self.parameters, needs]

    def is_done(self, store: Store) -> bool:
        header = store.header(self.path(store), UnitNotes)
        return header is not None and header.info.weights == self.spec.weights.digest(store)

    def read(self, store: Store) -> tuple[UnitNotes, Columns]:
        return store.require(self.path(store), UnitNotes)

    def run(self, context: Context) -> None:
        store, device = context.store, context.device
        keep_freed_memory()
        with full_float32(device):
            images = self.images()
            sample = images.batch(torch.arange(min(self.count, SAMPLE_IMAGES)), device)[0]
            work, columns = self._resume(context, images, sample)
            work.chunk_size = self.images_at_once(work, sample)
            total = max(1, int(columns["eligible"].sum()))
            saved_at = work.notes.seconds
            while len(waiting := columns["waiting"].nonzero().flatten()):
                rows = waiting[: max(1, work.chunk_size // self.copies)]
                started = time.perf_counter()
                try:
                    with seeded(derive_seed(self.spec.seed, "chunk", int(rows[0])), device):
                        self.do_chunk(work, rows, columns)
                except torch.OutOfMemoryError:
                    size = work.chunk_size = min(work.chunk_size, len(rows) * self.copies) // 2
                    if not size:
                        raise
                    store.log(f"Out of device memory: going on with {size} images at a time.")
                    continue
                columns["waiting"][rows] = False
                work.notes.seconds += time.perf_counter() - started
                if left := int(columns["waiting"].sum()):
                    if _worth_saving(columns, work.notes.seconds - saved_at):
                        store.save(self.checkpoint(store), columns, work.notes)
                        saved_at = work.notes.seconds
                    context.advance(1 - left / total)
        store.save(self.path(store), columns, work.notes)

    def _resume(
        self, context: Context, images: AttackedImages, sample: Tensor
    ) -> tuple[Work, Columns]:
        store, device, spec = context.store, context.device, self.spec
        weights = spec.weights.digest(store) or ""
        if (model := (spec.key, weights, device)) not in _last_scorer.get(store, {}):
            _last_scorer[store] = {}  # Frees the earlier model first.
            with seeded(derive_seed(spec.seed, "randomised"), device):
                members, rule = spec.weights.members(store), spec.weights.combiner(store)
                _last_scorer[store][model] = Scorer(
                    members, rule or spec.rule, spec.classes, sample
                )
        scorer = _last_scorer[store][model]
        saved = store.load(self.checkpoint(store), UnitNotes)
        if saved and saved[0].info.weights == weights:
            columns = {name: column.clone() for name, column in saved[1].items()}
            return Work(context, scorer, images, saved[0].info), columns
        notes = UnitNotes(weights=weights, provenance=provenance(device))
        work = Work(context, scorer, images, notes)
        columns = self.begin(work)
        return work, columns | {"waiting": columns["eligible"].clone()}


def _worth_saving(columns: Columns, unsaved_seconds: float) -> bool:
    """A checkpoint that holds many images is written seldom, so that writing never dominates."""
    size = sum(column.nbytes for column in columns.values())
    return size <= CHECKPOINT_BYTES_PER_SECOND * (1 + unsaved_seconds)


def chunk_size(member: nn.Module, sample: Tensor) -> int:
    pixels = sample.shape[2:].numel()
    images = CHUNK_PIXELS[sample.device.type] * _growth(member, sample) // pixels
    return max(1 if is_built_in(member) else FEWEST_PHOTOS, min(MAX_CHUNK, images))


def _growth(member: nn.Module, sample: Tensor) -> int:
    """A light network gets a larger chunk, or the overhead of a pass would exceed its work."""
    if not is_built_in(member):
        return 1
    resnet20 = RESNET20_OPERATIONS_PER_PIXEL * sample.shape[2:].numel()
    return max(1, min(MOST_GROWTH, resnet20 // forward_operations(member, sample[:1])))
