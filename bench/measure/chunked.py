"""A unit that works through the attacked images chunk by chunk, and can resume after any."""

import time
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

import torch
from pydantic import BaseModel
from torch import Tensor

from attacks.contract import Finding
from bench.errors import BenchError
from bench.measure.chunk_size import chunk_size
from bench.measure.judge import Judge
from bench.measure.subject import Images, Subject
from bench.running.devices import full_float32, keep_freed_memory, provenance, seeded
from bench.store.cache import Store
from bench.store.units import Context, Unit
from defenses.recipe import derive_seed
from reports.records import Flag, Provenance

HARNESS_VERSION = 1
SAMPLE_IMAGES = 4

Columns = dict[str, Tensor]
"""Tensors with a row for each image, among them `eligible`, true for those to work on."""


class Measured(BaseModel):
    weights: str
    provenance: Provenance
    seconds: float = 0.0
    flags: list[Flag] = []
    measures: dict[str, float] = {}

    def add(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            if finding.code not in (flag.code for flag in self.flags):
                self.flags.append(Flag.model_validate(finding, from_attributes=True))


@dataclass(frozen=True)
class Work:
    """What a running unit has at hand."""

    context: Context
    judge: Judge
    images: Images
    info: Measured


@dataclass(frozen=True, eq=False)
class ChunkedUnit(Unit):
    kind: ClassVar[str] = "outcomes"

    subject: Subject
    count: int
    """How many images it covers."""

    @abstractmethod
    def begin(self, work: Work) -> Columns: ...

    @abstractmethod
    def do_chunk(self, work: Work, rows: Tensor, columns: Columns) -> None:
        """Fill in these rows; change nothing until all of their work has succeeded."""

    def identity(self) -> object:
        return [HARNESS_VERSION, type(self).__name__, self.subject.identity(), self.count]

    def is_done(self, store: Store) -> bool:
        header = store.header(self.path(store), Measured)
        return header is not None and header.info.weights == self.subject.weights.digest(store)

    def read(self, store: Store) -> tuple[Measured, Columns]:
        if (loaded := store.load(self.path(store), Measured)) is None:
            raise BenchError(f"{self.path(store)} is missing or damaged; run the command again")
        return loaded[0].info, loaded[1]

    def run(self, context: Context) -> None:
        store, device = context.store, context.device
        keep_freed_memory()
        with full_float32(device):
            images = self.subject.images(self.count)
            sample = images.batch(torch.arange(min(self.count, SAMPLE_IMAGES)), device)[0]
            work, columns = self._resume(context, images, sample)
            size = chunk_size(work.judge.plain.members[0], sample)
            total = max(1, int(columns["eligible"].sum()))
            while len(rows := columns["waiting"].nonzero().flatten()[:size]):
                started = time.perf_counter()
                try:
                    with seeded(derive_seed(self.subject.seed, "chunk", int(rows[0])), device):
                        self.do_chunk(work, rows, columns)
                except torch.OutOfMemoryError:
                    if len(rows) == 1:
                        raise
                    size = len(rows) // 2
                    store.tell(f"Out of device memory: going on with {size} images at a time.")
                    continue
                columns["waiting"][rows] = False
                work.info.seconds += time.perf_counter() - started
                if left := int(columns["waiting"].sum()):
                    store.save(self.checkpoint(store), columns, work.info)
                    context.advance(1 - left / total)
        store.save(self.path(store), columns, work.info)

    def _resume(self, context: Context, images: Images, sample: Tensor) -> tuple[Work, Columns]:
        store, device, subject = context.store, context.device, self.subject
        members = subject.weights.members(store)
        with seeded(derive_seed(subject.seed, "randomised"), device):
            judge = Judge(members, subject.rule, subject.classes, sample)
        weights = subject.weights.digest(store) or ""
        saved = store.load(self.checkpoint(store), Measured)
        if saved and saved[0].info.weights == weights:
            columns = {name: column.clone() for name, column in saved[1].items()}
            return Work(context, judge, images, saved[0].info), columns
        work = Work(
            context, judge, images, Measured(weights=weights, provenance=provenance(device))
        )
        columns = self.begin(work)
        return work, columns | {"waiting": columns["eligible"].clone()}
