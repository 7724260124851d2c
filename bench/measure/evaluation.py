"""One ensemble's rows: which of them the store lacks, and writing their records."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from bench.measure.rows import OutcomeRow, Row
from bench.measure.subject import Subject
from bench.measure.units import PROBED_IMAGES, SAMPLES_KEPT, ProbeUnit
from bench.measure.warnings import beaten_by_weaker
from bench.store.cache import Store, write_arrays
from bench.store.units import Unit
from reports.records import Data, Measurement, Model, Result, TransferMatrix
from reports.records.collection import Collection
from reports.records.sealed import write_sealed


@dataclass(frozen=True)
class Evaluation:
    subject: Subject
    rows: tuple[Row, ...]

    @cached_property
    def probe(self) -> ProbeUnit:
        return ProbeUnit(self.subject, min(PROBED_IMAGES, self.subject.facts.test_images))

    @property
    def units(self) -> list[Unit]:
        return [self.probe, *(unit for row in self.rows for unit in row.units)]

    def missing_units(self, store: Store) -> list[Unit]:
        """What must be done, or found done, for all records to be there.

        Records alone are enough, so a store without its weights trains nothing anew.
        """
        model = self._model(store)
        weights = self.subject.weights
        missing = [row for row in self.rows if not self._record(row, model, store)]
        damaged = [u for u in weights.needs if u.path(store).exists() and not u.is_done(store)]
        if model is None or damaged or (missing and weights.digest(store) is None):
            return [*weights.needs, *self.units]
        return [unit for row in missing for unit in row.units]

    def publish(self, store: Store, pending: Callable[[Unit], bool]) -> None:
        """Write each record that is not there and whose units are all done."""

        def ready(*units: Unit) -> bool:
            return not any(map(pending, units)) and all(unit.is_done(store) for unit in units)

        if (model := self._model(store)) is None:
            if not ready(self.probe):
                return
            model = self._model_record(store)
            write_sealed(self._model_path(store), model)
        for row in self.rows:
            if not self._record(row, model, store) and ready(*row.units):
                record = row.record(store)
                if isinstance(row, OutcomeRow) and row.attacks and isinstance(record, Result):
                    _write_images(row, record, store)
                write_sealed(row.path(store.layout), record)

    def collect(self, store: Store, into: Collection) -> None:
        """Add the records, after storing the warnings that come of comparing them."""
        if (model := self._model(store)) is None:
            return
        into.models[model.id] = model
        records = {row.path(store.layout): self._record(row, model, store) for row in self.rows}
        into.matrices += [r for r in records.values() if isinstance(r, TransferMatrix)]
        results = {path: r for path, r in records.items() if isinstance(r, Result)}
        for path, result in results.items():
            known = {flag.code for flag in result.flags}
            flags = beaten_by_weaker(result, list(results.values()))
            if new := [flag for flag in flags if flag.code not in known]:
                result = result.model_copy(update={"flags": result.flags + new})
                write_sealed(path, result)
            into.results.append(result)

    def _model_path(self, store: Store) -> Path:
        return store.layout.models / f"{self.subject.id}.json"

    def _model(self, store: Store) -> Model | None:
        model, weights = store.record(self._model_path(store), Model), self.subject.weights
        if model and model.key == weights.key and weights.digest(store) in (None, model.weights):
            return model
        return None

    def _record(self, row: Row, model: Model | None, store: Store) -> Measurement | None:
        record = store.record(row.path(store.layout), row.record_type)
        if not (record and model and record.key == row.key and record.weights == model.weights):
            return None
        saved = _adversarial_path(row, store)
        wants_images = isinstance(row, OutcomeRow) and row.keeps_images
        if wants_images and (not saved.exists() or store.has_damaged_arrays(saved)):
            return None
        return None if store.has_damaged_arrays(_samples_path(row, store)) else record

    def _model_record(self, store: Store) -> Model:
        subject = self.subject
        probed, _ = self.probe.read(store)
        return Model(
            id=subject.id,
            series=subject.series,
            key=subject.weights.key,
            revision=subject.revision,
            weights=probed.weights,
            units=subject.weights.unit_keys,
            label=subject.label,
            defense=subject.defense,
            arch=subject.arch,
            members=subject.members,
            seed=subject.seed,
            preset=subject.preset,
            rule=subject.rule,
            data=Data.model_validate(subject.facts, from_attributes=True),
            settings=subject.settings,
            changed=subject.changed,
            training=subject.weights.training(store),
            measures=probed.measures,
            flags=[*subject.flags, *probed.flags],
            citations=list(subject.citations),
            provenance=probed.provenance,
        )


def _adversarial_path(row: Row, store: Store) -> Path:
    return store.layout.adversarial / f"{row.id}.npz"


def _samples_path(row: Row, store: Store) -> Path:
    return store.layout.samples / f"{row.id}.npz"


def _write_images(row: OutcomeRow, result: Result, store: Store) -> None:
    images, broken = row.subject.images(result.images), row.broken_images(store)
    clean, _ = images.batch(torch.arange(result.images), torch.device("cpu"))
    adversarial = clean.clone()
    for position, image in broken.items():
        adversarial[position] = image
    arrays = {
        "indices": np.array(result.indices),
        "clean": clean.numpy(),
        "adversarial": adversarial.numpy(),
    }
    for earlier in (_adversarial_path(row, store), _samples_path(row, store)):
        earlier.unlink(missing_ok=True)  # They may be of other weights.
    if row.keeps_images:
        more = {"labels": np.array(result.labels), "predicted": np.array(result.predicted)}
        write_arrays(_adversarial_path(row, store), arrays | more)
    if samples := list(broken)[:SAMPLES_KEPT]:
        few = {name: array[samples] for name, array in arrays.items()}
        write_arrays(_samples_path(row, store), few)
