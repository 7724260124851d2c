"""One ensemble's measurements: which the store lacks, and publishing those that are done."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from bench.measure.accuracy import Accuracy
from bench.measure.certify import Certification
from bench.measure.contract import Measurement
from bench.measure.corruptions import CorruptionScoring
from bench.measure.fourier import FourierMapping
from bench.measure.probe import Probing
from bench.measure.protocol import Protocol
from bench.measure.spec import EnsembleSpec
from bench.measure.transfer import MemberTransfer
from bench.store.cache import Store
from bench.store.units import Unit, in_order
from reports.records.collection import Collection

MEASUREMENTS: list[type[Measurement]] = [
    Probing,
    Accuracy,
    MemberTransfer,
    CorruptionScoring,
    FourierMapping,
    Certification,
]


@dataclass(frozen=True)
class Evaluation:
    spec: EnsembleSpec
    measurements: tuple[Measurement, ...]
    extra_units: tuple[Unit, ...] = ()
    """Work that yields no record, such as a study's pictures."""

    @classmethod
    def of(cls, spec: EnsembleSpec, protocol: Protocol) -> Self:
        return cls(spec, tuple(each for kind in MEASUREMENTS for each in kind.plan(spec, protocol)))

    @property
    def rows(self) -> list[Measurement]:
        """The measurements that `--attack` can ask for, which leaves out the probe."""
        return [each for each in self.measurements if each.name]

    @property
    def units(self) -> list[Unit]:
        return [*(unit for each in self.measurements for unit in each.units), *self.extra_units]

    def missing_units(self, store: Store) -> list[Unit]:
        """Return the units that must be done, or found done, for all records to be there.

        Records alone are enough, so a store without its weights trains nothing anew. Weights
        that must be trained again may come out otherwise, so all is then measured again.
        """
        missing = (each for each in self.measurements if not each.is_stored(store))
        wanted = [*(unit for each in missing for unit in each.units), *self.extra_units]
        needed = {unit.key for unit in in_order(wanted)}
        for unit in self.spec.weights.needs:
            if (unit.key in needed or unit.path(store).exists()) and not unit.is_done(store):
                return self.units
        return wanted

    def publish(self, store: Store, pending: Callable[[Unit], bool]) -> None:
        """Write each record that is not there and whose units are all done."""
        for each in self.measurements:
            waiting = any(map(pending, each.units)) or each.is_stored(store)
            if not waiting and all(unit.is_done(store) for unit in each.units):
                each.publish(store)

    def collect(self, store: Store, into: Collection) -> None:
        for each in self.measurements:
            if record := each.stored(store):
                into.add(record)
