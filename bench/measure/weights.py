"""Where the members under attack come from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from torch import nn

from bench.models.architecture import Architecture
from bench.plugins.registry import Origin
from bench.store.cache import Store
from bench.store.units import Unit
from bench.train.ensemble_units import training_cost
from bench.train.train_unit import Trained, TrainUnit, read_members
from reports.records import Model, Training
from reports.records.sealed import digest


class Weights(ABC):
    @property
    def needs(self) -> Sequence[Unit]:
        return ()

    @property
    def plugins(self) -> Sequence[Origin]:
        """The code that the members need, beside that of `needs`."""
        return ()

    @property
    def unit_keys(self) -> list[str]:
        return [unit.key for unit in self.needs]

    @property
    def key(self) -> str:
        """A hash of what decides the weights, known before they exist."""
        return digest(self.unit_keys)

    def digest(self, store: Store) -> str | None:
        """A hash of the weights themselves, or None while some are missing."""
        paths = [store.path(TrainUnit.kind, key) for key in self.unit_keys]
        found = [header.digest for path in paths if (header := store.header(path, Trained))]
        return digest(found) if len(found) == len(paths) else None

    @abstractmethod
    def members(self, store: Store) -> Sequence[nn.Module]:
        """On the CPU, in eval mode."""

    @abstractmethod
    def training(self, store: Store) -> Training | None: ...


@dataclass(frozen=True)
class TrainedWeights(Weights):
    """Those that this run trains."""

    units: tuple[TrainUnit, ...]

    @property
    def needs(self) -> Sequence[Unit]:
        return self.units

    def members(self, store: Store) -> Sequence[nn.Module]:
        return [member for unit in self.units for member in unit.members(store)]

    def training(self, store: Store) -> Training:
        return training_cost(self.units, store)


@dataclass(frozen=True)
class StoredWeights(Weights):
    """Those that an earlier run left in the store."""

    model: Model
    arch: Architecture
    other_code: bool = False
    """True if `arch` is not known to be the code with which they were trained."""

    @property
    def plugins(self) -> Sequence[Origin]:
        return [self.arch.origin]

    @property
    def key(self) -> str:
        trained = super().key
        return digest([trained, self.arch.origin.source]) if self.other_code else trained

    @property
    def unit_keys(self) -> list[str]:
        return self.model.units

    def members(self, store: Store) -> Sequence[nn.Module]:
        return [member for key in self.unit_keys for member in read_members(store, key, self.arch)]

    def training(self, store: Store) -> Training | None:
        return self.model.training
