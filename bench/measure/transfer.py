"""The transfer matrix: how often an attack on one member fools another."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
from torch import Tensor

from attacks.contract import Norm, Problem
from attacks.transfer_matrix import PairwiseTransfer
from bench.config.settings import as_json
from bench.errors import InputError
from bench.measure.chunked import ChunkedUnit, Columns, Work
from bench.measure.contract import RecordedMeasurement
from bench.measure.outcomes import CleanUnit
from bench.measure.protocol import Protocol
from bench.measure.spec import EnsembleSpec
from bench.store.cache import Store
from bench.store.units import Unit
from reports import records
from reports.records import TRANSFER_MATRIX, Settings, TransferMatrix
from reports.records.sealed import digest


@dataclass(frozen=True, eq=False)
class MatrixUnit(ChunkedUnit):
    clean: CleanUnit
    attack: PairwiseTransfer
    eps: float
    norm: Norm

    @property
    def title(self) -> str:
        return f"transfer matrix of {self.spec.title}"

    @property
    def needs(self) -> Sequence[Unit]:
        return [self.clean]

    @property
    def versions(self) -> dict[str, int]:
        return super().versions | {TRANSFER_MATRIX: self.attack.version}

    def identity(self) -> object:
        return [super().identity(), as_json(self.attack), self.attack.version, self.eps, self.norm]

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
class MemberTransfer(RecordedMeasurement):
    name: ClassVar[str] = TRANSFER_MATRIX
    settings_type: ClassVar[type] = PairwiseTransfer
    record_type: ClassVar[type[records.MeasurementRecord]] = TransferMatrix

    spec: EnsembleSpec
    unit: MatrixUnit
    changed: Settings

    @classmethod
    def plan(cls, spec: EnsembleSpec, protocol: Protocol) -> Sequence["MemberTransfer"]:
        if (settings := protocol.named.get(cls.name)) is None:
            return []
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
    def asked(self) -> dict[str, Any]:
        unit = self.unit
        return {
            "eps": unit.eps,
            "norm": unit.norm,
            "settings": as_json(unit.attack),
            "changed": self.changed,
            "shortened": unit.attack.shortened,
        }

    @property
    def revision(self) -> str:
        """The first release stored none, which stands for the first version of all its code."""
        return "" if super().revision == digest([]) else super().revision

    def record(self, store: Store) -> TransferMatrix:
        notes, columns = self.unit.read(store)
        return TransferMatrix(
            **self.common_fields([notes]),
            images=self.unit.count,
            attacked=int(columns["eligible"].sum()),
            fooled=columns["fooled"].sum(0).tolist(),
        )
