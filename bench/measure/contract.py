"""The base class of measurements: their settings, units of work and record."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from bench.measure import keys
from bench.measure.chunked import ChunkedUnit, UnitNotes
from bench.measure.spec import EnsembleSpec
from bench.plugins.methods import Method
from bench.store.cache import Store
from reports.records import MeasurementRecord, Model
from reports.records.sealed import write_sealed

if TYPE_CHECKING:
    from attacks.contract import Attack
    from bench.measure.protocol import Protocol


class Measurement(ABC):
    """One thing that a command finds out about an ensemble, and stores as one record.

    A kind of measurement is listed in `MEASUREMENTS`, and its `plan` is called for each ensemble.
    Where `is_stored` is false its `units` are run, and then `publish` writes its `record`.
    """

    record_type: ClassVar[type[Model | MeasurementRecord]]
    name: ClassVar[str | None] = None
    """The word by which `--attack` asks for it, and the scope of its `--set` keys."""
    settings_type: ClassVar[type | None] = None
    """A frozen dataclass of its settings."""

    spec: EnsembleSpec

    @classmethod
    @abstractmethod
    def plan(cls, spec: EnsembleSpec, protocol: "Protocol") -> Sequence["Measurement"]:
        """Return the measurements of this kind that the protocol asks of the ensemble."""

    @property
    @abstractmethod
    def units(self) -> Sequence[ChunkedUnit]:
        """The units to run. The first one covers the record's images."""

    @abstractmethod
    def record(self, store: Store) -> Model | MeasurementRecord:
        """Make the record from the finished units, with `common_fields`."""

    @property
    def parameters(self) -> dict[str, Any]:
        """The record's fields that say what was measured, and so make up its id.

        They are `settings`, `changed` and `shortened`, and `eps` and `norm` if it has a budget.
        """
        return {}

    @property
    def cli_name(self) -> str | None:
        """The value of `--attack` that asks for this record."""
        return self.name

    @property
    def methods(self) -> Sequence["Method[Attack]"]:
        return []

    def identity(self) -> object:
        """Return all that decides the record, as JSON data."""
        return [unit.key for unit in self.units]

    @cached_property
    def id(self) -> str:
        return keys.measurement_id(self)

    @cached_property
    def key(self) -> str:
        return keys.measurement_key(self)

    def common_fields(self, notes: Sequence[UnitNotes]) -> dict[str, Any]:
        """Return the fields that every record has. The time is that of the units with `notes`."""
        eps, norm = self.parameters.get("eps"), self.parameters.get("norm")
        # An attack with one norm and no budget runs in that norm whatever is asked.
        follows_norm = eps is not None or any(len(m.build().norms) > 1 for m in self.methods)
        words = self.spec.command(
            attacks=self.cli_name,
            eps=eps,
            norm=norm if norm != "linf" and follows_norm else None,
            images=self.units[0].count,
            settings=self.parameters["changed"],
        )
        return self.parameters | {
            "id": self.id,
            "key": self.key,
            "revision": keys.measurement_revision(self),
            "model": self.spec.id,
            "weights": notes[-1].weights,
            "images": self.units[0].count,
            "seconds": sum(each.seconds for each in notes),
            "command": shlex.join(words),
            "provenance": notes[-1].provenance,
        }

    def path(self, store: Store) -> Path:
        return store.layout.records / self.record_type.folder / f"{self.id}.json"

    def stored(self, store: Store) -> Model | MeasurementRecord | None:
        """Return the stored record, unless it is stale or of other weights than the store's."""
        record = store.record(self.path(store), self.record_type)
        if record is None or record.key != self.key:
            return None
        model, weights = store.record(model_path(self.spec, store), Model), self.spec.weights
        current = model and model.key == weights.key and model.weights == record.weights
        return record if current and weights.digest(store) in (None, record.weights) else None

    def is_stored(self, store: Store) -> bool:
        return self.stored(store) is not None

    def publish(self, store: Store) -> None:
        write_sealed(self.path(store), self.record(store))


def model_path(spec: EnsembleSpec, store: Store) -> Path:
    return store.layout.models / f"{spec.id}.json"
