"""The probe, which every ensemble gets. Its record is the ensemble's own."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from attacks.probe import probe
from bench.measure.chunked import ChunkedUnit, Columns, Work
from bench.measure.contract import Measurement, model_path, stored_model
from bench.measure.protocol import Protocol
from bench.measure.spec import EnsembleSpec
from bench.store.cache import Store
from bench.store.units import Unit
from reports.records.collection import Collection
from reports.records.sealed import write_sealed

PROBED_IMAGES = 64
# Images larger than Tiny-ImageNet's get a probe of about the same cost.
PROBED_PIXELS = PROBED_IMAGES * 64 * 64
FEWEST_PROBED = 4


@dataclass(frozen=True, eq=False)
class ProbeUnit(ChunkedUnit):
    """Looks for masked gradients, and measures the members."""

    @property
    def title(self) -> str:
        return f"probe {self.spec.title}"

    def images_at_once(self, work: Work, sample: Tensor) -> int:
        """Some signs show only in several images together."""
        return max(FEWEST_PROBED + 1, super().images_at_once(work, sample))

    def begin(self, work: Work) -> Columns:
        return {"eligible": torch.ones(self.count, dtype=torch.bool)}

    def do_chunk(self, work: Work, rows: Tensor, columns: Columns) -> None:
        x, y = work.batch(rows)
        found = probe(work.scorer.target, x, y, self.image_seeds(work, rows))
        work.notes.add(found.findings)
        before = int(rows[0])  # Large images come in several chunks: keep a running mean.
        for name, value in found.measures.items():
            earlier = work.notes.measures.get(name, value)
            work.notes.measures[name] = earlier + (value - earlier) * len(rows) / (
                before + len(rows)
            )


@dataclass(frozen=True)
class Probing(Measurement):
    spec: EnsembleSpec
    unit: ProbeUnit

    @classmethod
    def plan(cls, spec: EnsembleSpec, protocol: Protocol) -> Sequence["Probing"]:
        _, height, width = spec.facts.shape
        affordable = max(FEWEST_PROBED, PROBED_PIXELS // (height * width))
        return [cls(spec, ProbeUnit(spec, min(PROBED_IMAGES, affordable, spec.facts.test_images)))]

    @property
    def id(self) -> str:
        return self.spec.id

    @property
    def units(self) -> Sequence[Unit]:
        return [self.unit]

    def is_stored(self, store: Store) -> bool:
        return stored_model(self.spec, store) is not None

    def publish(self, store: Store) -> None:
        notes, _ = self.unit.read(store)
        model = self.spec.record(
            store, notes.weights, notes.measures, notes.flags, notes.provenance
        )
        write_sealed(model_path(self.spec, store), model)

    def collect(self, store: Store, into: Collection) -> None:
        if model := stored_model(self.spec, store):
            into.models[model.id] = model
