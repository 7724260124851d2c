"""The transfer matrix: how often an attack on one member fools another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from attacks.contract import Problem
from attacks.settings import Norm
from attacks.transfer_matrix import PairwiseTransfer
from bench.config.settings import as_json
from bench.errors import InputError
from bench.measure.chunked import ChunkedUnit, Columns, Work
from bench.measure.contract import Measurement
from bench.measure.outcomes import CleanUnit
from bench.measure.passes import count_passes
from bench.measure.protocol import Protocol
from bench.measure.spec import EnsembleSpec
from bench.store.cache import Store
from bench.store.units import Unit
from reports.records import TRANSFER_MATRIX, Settings, TransferMatrix


@dataclass(frozen=True, eq=False)
class MatrixUnit(ChunkedUnit):
    name: ClassVar[str] = TRANSFER_MATRIX
    version: ClassVar[int] = PairwiseTransfer.version

    clean: CleanUnit
    attack: PairwiseTransfer
    eps: float
    norm: Norm

    @property
    def needs(self) -> Sequence[Unit]:
        return [self.clean]

    @property
    def parameters(self) -> dict[str, Any]:
        return {"eps": self.eps, "norm": self.norm, "settings": as_json(self.attack)}

    def passes(self) -> tuple[float, float]:
        return count_passes(self.attack.fooled, self.spec, self.eps, self.norm)

    def begin(self, work: Work) -> Columns:
        size = self.spec.members
        return {
            "eligible": self.clean.read(work.context.store)[1]["member_hits"].all(1),
            "fooled": torch.zeros(self.count, size, size, dtype=torch.bool),
        }

    def do_chunk(self, work: Work, rows: Tensor, columns: Columns) -> None:
        x, y = work.batch(rows)
        seeds = self.image_seeds(work, rows)
        problem = Problem(work.scorer.target, x, y, self.eps, self.norm, seeds)
        columns["fooled"][rows] = self.attack.fooled(problem).permute(2, 0, 1).cpu()


@dataclass(frozen=True)
class MemberTransfer(Measurement):
    record_type = TransferMatrix
    name: ClassVar[str] = TRANSFER_MATRIX
    settings_type = PairwiseTransfer

    spec: EnsembleSpec
    unit: MatrixUnit
    changed: Settings

    @classmethod
    def plan(cls, spec: EnsembleSpec, protocol: Protocol) -> Sequence["MemberTransfer"]:
        if (settings := protocol.named.get(cls.name)) is None:
            return []
        if protocol.norm not in PairwiseTransfer.norms:
            raise InputError(f"{cls.name} has no {protocol.norm} form.")
        if spec.members < 2:
            if protocol.explicit:
                raise InputError(f"{cls.name} needs at least two members.")
            return []
        clean, attack = CleanUnit(spec, protocol.count), PairwiseTransfer(**settings.values)
        unit = MatrixUnit(spec, clean.count, clean, attack, max(protocol.budgets), protocol.norm)
        return [cls(spec, unit, settings.changed)]

    @property
    def units(self) -> Sequence[ChunkedUnit]:
        return [self.unit.clean, self.unit]

    @property
    def parameters(self) -> dict[str, Any]:
        shortened = self.unit.attack.shortened
        return self.unit.parameters | {"changed": self.changed, "shortened": shortened}

    def record(self, store: Store) -> TransferMatrix:
        notes, columns = self.unit.read(store)
        return TransferMatrix(
            **self.common_fields([notes]),
            attacked=int(columns["eligible"].sum()),
            fooled=columns["fooled"].sum(0).tolist(),
        )
