"""A row is one record that a command promises, and the units that it is made from."""

import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from attacks.findings import unconverged
from bench.config.settings import as_json, set_flags
from bench.measure.chunked import ChunkedUnit, Columns, Measured
from bench.measure.subject import Subject
from bench.measure.units import AttackUnit, CleanUnit, MatrixUnit
from bench.measure.warnings import near_chance
from bench.store.cache import Store
from reports import records
from reports.records import TRANSFER_MATRIX, Flag, Measurement, Result, Settings, TransferMatrix
from reports.records.layout import Layout
from reports.records.sealed import digest


class Row(ABC):
    record_type: ClassVar[type[Measurement]] = Result

    @property
    @abstractmethod
    def units(self) -> Sequence[ChunkedUnit]:
        """The first is the clean one."""

    @property
    @abstractmethod
    def asked(self) -> dict[str, Any]:
        """The record's fields that say what was measured."""

    @abstractmethod
    def flags_to_repeat(self) -> list[str]:
        """The command-line words that ask for this row alone."""

    @abstractmethod
    def record(self, store: Store) -> Measurement: ...

    @property
    def subject(self) -> Subject:
        return self.units[0].subject

    @cached_property
    def id(self) -> str:
        what = {name: value for name, value in self.asked.items() if name != "changed"}
        origins = [unit.method.origin for unit in self.units if isinstance(unit, AttackUnit)]
        files = [os.path.normpath(origin.typed) for origin in origins if not origin.builtin]
        return digest([self.subject.id, what, self.units[0].count, *files])

    @cached_property
    def key(self) -> str:
        return digest([unit.key for unit in self.units])

    def path(self, layout: Layout) -> Path:
        return layout.results / f"{self.id}.json"

    def _fields(self, infos: Sequence[Measured]) -> dict[str, Any]:
        words = [*self.subject.command, *self.flags_to_repeat(), *set_flags(self.asked["changed"])]
        return self.asked | {
            "id": self.id,
            "key": self.key,
            "model": self.subject.id,
            "weights": infos[-1].weights,
            "seconds": sum(info.seconds for info in infos),
            "command": shlex.join([*words, "--images", str(self.units[0].count)]),
            "provenance": infos[-1].provenance,
        }


@dataclass(frozen=True)
class OutcomeRow(Row):
    """Clean accuracy with no attacks, an attack's with one, and the worst case with a suite."""

    clean: CleanUnit
    attacks: tuple[AttackUnit, ...] = ()
    suite: str | None = None
    typed: str | None = None
    """What `--attack` takes for a named suite."""

    @property
    def units(self) -> Sequence[ChunkedUnit]:
        return [self.clean, *self.attacks]

    @cached_property
    def key(self) -> str:
        # Not the units' keys: a suite is the same whether it ran as a cascade or in full.
        attacks = [[unit.method.identity, [e.key for e in unit.held_out]] for unit in self.attacks]
        return digest([self.clean.key, attacks])

    @cached_property
    def names(self) -> list[str]:
        classes = self.subject.classes
        return [
            unit.method.name + unit.method.build().name_suffix(classes) for unit in self.attacks
        ]

    @cached_property
    def asked(self) -> dict[str, Any]:
        methods = [unit.method for unit in self.attacks]
        shortened = any(method.build().shortened for method in methods)
        settings: Settings = {}
        attack = method_name = records.CLEAN
        if self.suite:
            attack = method_name = records.WORST_CASE
            settings = {unit.method.name: unit.settings for unit in self.attacks}
        elif methods:
            attack, method_name, settings = self.names[0], methods[0].name, self.attacks[0].settings
        return {
            "attack": attack,
            "method": method_name,
            "suite": self.suite and self.suite + ("-short" if shortened else ""),
            "eps": self.attacks[0].eps if methods else None,
            "norm": self.attacks[0].norm if methods else None,
            "settings": settings,
            "changed": {key: value for method in methods for key, value in method.changed.items()},
            "shortened": shortened,
        }

    def flags_to_repeat(self) -> list[str]:
        listed = ",".join(unit.method.origin.typed for unit in self.attacks) or records.CLEAN
        return ["--attack", self.typed or listed, *_threat(self.asked["eps"], self.asked["norm"])]

    def record(self, store: Store) -> Result:
        images = self.subject.images(self.clean.count)
        clean_info, clean = self.clean.read(store)
        stages = [unit.read(store) for unit in self.attacks]
        right = clean["predicted"] == images.labels
        predicted, broken_by = clean["predicted"].clone(), {}
        for name, (_, columns) in zip(self.names, stages, strict=True):
            attacked = columns["predicted"][: len(predicted)]
            fell = (predicted == images.labels) & (attacked != images.labels)
            predicted[fell], broken_by[name] = attacked[fell], int(fell.sum())
        survived = predicted == images.labels
        marks = (records.NOT_ATTEMPTED, records.BROKEN, records.SURVIVED)
        last = stages[-1][1] if stages else clean
        distances = last["distance"][right & ~survived] if self._unbounded else torch.zeros(0)
        methods = [unit.method for unit in self.attacks]
        return Result(
            **self._fields([info for info, _ in stages] or [clean_info]),
            revision=digest([method.code for method in methods]),
            black_box=bool(methods) and all(method.build().black_box for method in methods),
            sampling=images.sampling,
            indices=images.indices,
            labels=images.labels.tolist(),
            predicted=predicted.tolist(),
            outcomes="".join(marks[level] for level in (right.int() + survived).tolist()),
            member_correct=[] if self.suite else last["member_hits"].sum(0).tolist(),
            broken_by=broken_by if self.suite else {},
            distortion=float(distances.quantile(0.5)) if len(distances) else None,
            flags=_attack_flags(stages) if stages else near_chance(right, images.labels),
            citations=list(
                dict.fromkeys(entry for method in methods for entry in method.citations)
            ),
        )

    def broken_images(self, store: Store) -> dict[int, Tensor]:
        """Those that the units kept, by row; of several, the first attack's."""
        kept: dict[int, Tensor] = {}
        for unit in self.attacks:
            _, columns = unit.read(store)
            kept = (
                dict(zip(columns["kept_rows"].tolist(), columns["kept_images"], strict=True)) | kept
            )
        return {row: kept[row] for row in sorted(kept) if row < self.clean.count}

    @property
    def keeps_images(self) -> bool:
        return any(unit.keep_images for unit in self.attacks)

    @property
    def _unbounded(self) -> bool:
        return any(unit.eps is None for unit in self.attacks)


@dataclass(frozen=True)
class MatrixRow(Row):
    record_type: ClassVar[type[Measurement]] = TransferMatrix

    unit: MatrixUnit
    changed: Settings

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

    def path(self, layout: Layout) -> Path:
        return layout.matrices / f"{self.id}.json"

    def flags_to_repeat(self) -> list[str]:
        return ["--attack", TRANSFER_MATRIX, *_threat(self.unit.eps, self.unit.norm)]

    def record(self, store: Store) -> TransferMatrix:
        info, columns = self.unit.read(store)
        return TransferMatrix(
            **self._fields([info]),
            images=self.unit.count,
            attacked=int(columns["eligible"].sum()),
            fooled=columns["fooled"].sum(0).tolist(),
        )


def _threat(eps: float | None, norm: str | None) -> list[str]:
    if eps is None:
        return []
    return ["--eps", repr(eps), *(["--norm", "l2"] if norm == "l2" else [])]


def _attack_flags(stages: Sequence[tuple[Measured, Columns]]) -> list[Flag]:
    for info, columns in stages:
        if finding := unconverged(int(columns["late"].sum()), int(columns["eligible"].sum())):
            info.add([finding])
    return list({flag.code: flag for info, _ in stages for flag in info.flags}.values())
