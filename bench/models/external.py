"""Someone else's members as the weights of an evaluation."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from bench.data import DataSource, load
from bench.errors import BenchError
from bench.measure.weights import Weights
from bench.models.sources import Loaded, Loading, load_external
from bench.running.devices import seeded
from bench.store.cache import Store, tensor_digest
from bench.train.batches import to_float
from reports.records.sealed import digest

SAMPLE_IMAGES = 8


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
