"""Where the members under attack come from."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from bench.data import DataSource, load
from bench.errors import BenchError
from bench.models.architecture import Architecture
from bench.models.external import Loaded, Loading, load_external
from bench.running.devices import seeded
from bench.store.cache import Store, tensor_digest
from bench.store.units import Unit
from bench.train.batches import to_float
from bench.train.members import Trained, TrainUnit, read_members
from bench.train.planning import training_cost
from reports.records import Training
from reports.records.sealed import digest

SAMPLE_IMAGES = 8


class Weights(ABC):
    @property
    def needs(self) -> Sequence[Unit]:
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

    keys: tuple[str, ...]
    arch: Architecture
    cost: Training | None

    @property
    def unit_keys(self) -> list[str]:
        return list(self.keys)

    def members(self, store: Store) -> Sequence[nn.Module]:
        return [member for key in self.keys for member in read_members(store, key, self.arch)]

    def training(self, store: Store) -> Training | None:
        return self.cost


@dataclass(frozen=True)
class ExternalWeights(Weights):
    references: tuple[str, ...]
    loading: Loading
    source: DataSource
    fingerprint: str

    @classmethod
    def read(
        cls, references: Sequence[str], loading: Loading, source: DataSource
    ) -> tuple["ExternalWeights", list[Loaded]]:
        # Seeded, so that a factory's leftover random weights do not make every call a new model.
        with seeded(0, torch.device("cpu")):
            sample = to_float(torch.from_numpy(load(source).x_test[:SAMPLE_IMAGES]))
            parts = [load_external(reference, loading, sample) for reference in references]
        states = [_tensors(member) for part in parts for member in part.members]
        code = [[part.arch, part.source] for part in parts]
        fingerprint = digest([[tensor_digest(state) for state in states], code, loading.relu_slope])
        return cls(tuple(references), loading, source, fingerprint), parts

    @property
    def key(self) -> str:
        return self.fingerprint

    def digest(self, store: Store) -> str:
        return self.fingerprint

    def members(self, store: Store) -> Sequence[nn.Module]:
        now, parts = self.read(self.references, self.loading, self.source)
        if now.fingerprint != self.fingerprint:
            raise BenchError(f"{', '.join(self.references)} changed while the run was under way")
        return [member for part in parts for member in part.members]

    def training(self, store: Store) -> None:
        return None


def _tensors(member: nn.Module) -> dict[str, Tensor]:
    return {name: value for name, value in member.state_dict().items() if isinstance(value, Tensor)}
