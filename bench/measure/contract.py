"""What a measurement is: its settings, its units of work, and the record that they yield."""

import shlex
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from bench.measure.chunked import ChunkedUnit, UnitNotes
from bench.measure.spec import EnsembleSpec, extended, raised_versions
from bench.plugins.methods import Method
from bench.store.cache import Store
from bench.store.units import Unit, in_order
from reports import records
from reports.records import Model, Result
from reports.records.collection import Collection
from reports.records.sealed import digest, write_sealed

if TYPE_CHECKING:
    from attacks.contract import Attack
    from bench.measure.protocol import Protocol


class Measurement(ABC):
    """One thing that a command promises to find out about an ensemble.

    A kind of measurement is listed in `MEASUREMENTS`. Its `plan` is called for each ensemble.
    Where `is_stored` is false its `units` are run, and then `publish` is called. Last, `collect`
    hands the record to the command's summary. Most kinds are a `RecordedMeasurement`, which does
    these three.
    """

    name: ClassVar[str | None] = None
    """The word by which `--attack` asks for it, and the scope of its `--set` keys."""
    settings_type: ClassVar[type | None] = None
    """A frozen dataclass of its settings."""

    spec: EnsembleSpec

    @classmethod
    def plan(cls, spec: EnsembleSpec, protocol: "Protocol") -> Sequence["Measurement"]:
        """Those of this kind that the protocol asks of the ensemble."""
        return []

    @property
    @abstractmethod
    def id(self) -> str:
        """A hash of what was asked for."""

    @property
    @abstractmethod
    def units(self) -> Sequence[Unit]: ...

    @abstractmethod
    def is_stored(self, store: Store) -> bool: ...

    def publish(self, store: Store) -> None:  # noqa: B027
        """Write its record, if it has one."""

    def collect(self, store: Store, into: Collection) -> None:  # noqa: B027
        """Add its stored record to those of this command."""


class RecordedMeasurement(Measurement):
    """A measurement that is one record of the ensemble, and so a row of its tables."""

    record_type: ClassVar[type[records.MeasurementRecord]] = Result

    @property
    @abstractmethod
    def units(self) -> Sequence[ChunkedUnit]:
        """The first covers the row's images."""

    @property
    @abstractmethod
    def asked(self) -> dict[str, Any]:
        """The record's fields that say what was measured."""

    @abstractmethod
    def record(self, store: Store) -> records.MeasurementRecord:
        """Made from the finished units, with `common_fields`."""

    @property
    def typed(self) -> str | None:
        """What `--attack` takes to ask for this row."""
        return self.name

    @property
    def methods(self) -> Sequence["Method[Attack]"]:
        return []

    @cached_property
    def id(self) -> str:
        what = {name: value for name, value in self.asked.items() if name != "changed"}
        origins = [method.origin for method in self.methods]
        files = [origin.place(self.spec.store) for origin in origins if not origin.builtin]
        return digest([self.spec.id, what, self.units[0].count, *files])

    @cached_property
    def key(self) -> str:
        return digest([unit.key for unit in self.units])

    @property
    def revision(self) -> str:
        """A hash of the code that measured, as against the code that made the weights."""
        training = {unit.key for unit in self.spec.weights.needs}
        measuring = in_order(self.units, skip=lambda unit: unit.key in training)
        return digest(extended([m.code for m in self.methods], raised_versions(measuring)))

    def common_fields(self, notes: Sequence[UnitNotes]) -> dict[str, Any]:
        """`notes` are those of the units whose time counts."""
        eps, norm = self.asked["eps"], self.asked["norm"]
        words = self.spec.command(
            attacks=self.typed,
            eps=eps,
            norm=norm if norm == "l2" and self._follows_the_norm else None,
            images=self.units[0].count,
            settings=self.asked["changed"],
        )
        return self.asked | {
            "id": self.id,
            "key": self.key,
            "revision": self.revision,
            "model": self.spec.id,
            "weights": notes[-1].weights,
            "seconds": sum(each.seconds for each in notes),
            "command": shlex.join(words),
            "provenance": notes[-1].provenance,
        }

    def stored(self, store: Store) -> records.MeasurementRecord | None:
        record = store.record(self.path(store), self.record_type)
        if record is None or record.key != self.key:
            return None
        model = stored_model(self.spec, store)
        return record if model and model.weights == record.weights else None

    def is_stored(self, store: Store) -> bool:
        return self.stored(store) is not None

    def publish(self, store: Store) -> None:
        write_sealed(self.path(store), self.record(store))

    def collect(self, store: Store, into: Collection) -> None:
        match record := self.stored(store):
            case Result():
                into.results.append(record)
            case records.TransferMatrix():
                into.matrices.append(record)

    @property
    def _follows_the_norm(self) -> bool:
        """An attack with one norm and no budget runs in that norm whatever is asked."""
        return self.asked["eps"] is not None or any(len(m.build().norms) > 1 for m in self.methods)

    def path(self, store: Store) -> Path:
        folder = store.layout.results if self.record_type is Result else store.layout.matrices
        return folder / f"{self.id}.json"


def model_path(spec: EnsembleSpec, store: Store) -> Path:
    return store.layout.models / f"{spec.id}.json"


def stored_model(spec: EnsembleSpec, store: Store) -> Model | None:
    """The ensemble's record, unless it is of other weights than the store now holds."""
    model, weights = store.record(model_path(spec, store), Model), spec.weights
    if model and model.key == weights.key and weights.digest(store) in (None, model.weights):
        return model
    return None
