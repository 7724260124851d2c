"""The probe, which every ensemble gets. Its record is the ensemble's own."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from attacks.probe import probe
from bench.measure.chunked import ChunkedUnit, Columns, Work
from bench.measure.contract import Measurement
from bench.measure.protocol import Protocol
from bench.measure.spec import EnsembleSpec
from bench.store.cache import Store
from reports.records import Data, Model

PROBED_IMAGES = 64
# Images larger than Tiny-ImageNet's get a probe of about the same cost.
PROBED_PIXELS = PROBED_IMAGES * 64 * 64
FEWEST_PROBED = 4


@dataclass(frozen=True, eq=False)
class ProbeUnit(ChunkedUnit):
    """Looks for masked gradients, and measures the members."""

    name: ClassVar[str] = "probe"

    @property
    def title(self) -> str:
        return f"probe {self.spec.title}"

    def images_at_once(self, work: Work, sample: Tensor) -> int:
        """Take several images, since some signs of masking show only in a batch."""
        return max(FEWEST_PROBED + 1, super().images_at_once(work, sample))

    def begin(self, work: Work) -> Columns:
        return {"eligible": torch.ones(self.count, dtype=torch.bool)}

    def do_chunk(self, work: Work, rows: Tensor, columns: Columns) -> None:
        x, y = work.batch(rows)
        found = probe(work.scorer.target, x, y, self.image_seeds(work, rows))
        work.notes.add(found.findings)
        share = len(rows) / (int(rows[0]) + len(rows))  # A running mean over the chunks.
        for name, value in found.measures.items():
            earlier = work.notes.measures.get(name, value)
            work.notes.measures[name] = earlier + (value - earlier) * share


@dataclass(frozen=True)
class Probing(Measurement):
    record_type = Model

    spec: EnsembleSpec
    unit: ProbeUnit

    @classmethod
    def plan(cls, spec: EnsembleSpec, protocol: Protocol) -> Sequence["Probing"]:
        _, height, width = spec.facts.shape
        affordable = max(FEWEST_PROBED, PROBED_PIXELS // (height * width))
        return [cls(spec, ProbeUnit(spec, min(PROBED_IMAGES, affordable, spec.facts.test_images)))]

    @cached_property
    def id(self) -> str:
        return self.spec.id

    @cached_property
    def key(self) -> str:
        return self.spec.weights.key

    @property
    def units(self) -> Sequence[ChunkedUnit]:
        return [self.unit]

    def is_stored(self, store: Store) -> bool:
        """Flags such as `--mean 0 --std 1` change a given model's warnings, and not its key."""
        stored = self.stored(store)
        if stored and not self.spec.weights.unit_keys and self.unit.is_done(store):
            return stored.flags == self.record(store).flags
        return stored is not None

    def record(self, store: Store) -> Model:
        spec, (notes, _) = self.spec, self.unit.read(store)
        named_alike = ("id", "series", "revision", "label", "defense", "arch", "members", "seed")
        return Model(
            **{name: getattr(spec, name) for name in (*named_alike, "preset", "rule", "settings")},
            key=self.key,
            weights=notes.weights,
            units=spec.weights.unit_keys,
            data=Data.model_validate(spec.facts, from_attributes=True),
            changed=spec.changed | spec.by_value,
            training=spec.weights.training(store),
            prediction=spec.weights.prediction,
            measures=notes.measures,
            flags=[*spec.flags, *(flag for flag in notes.flags if not flag.repairable)],
            masking=[flag for flag in notes.flags if flag.repairable],
            citations=list(spec.citations),
            provenance=notes.provenance,
        )
