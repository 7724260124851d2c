"""Accuracy: on clean images, under one attack, and in the worst case over several."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from attacks.contract import Attack
from attacks.findings import unconverged
from bench.devices.choice import CPU
from bench.errors import InputError
from bench.measure.chunked import ChunkedUnit, Columns, UnitNotes
from bench.measure.contract import Measurement
from bench.measure.outcomes import NO_GRADIENT, SAMPLES_KEPT, AttackUnit, CleanUnit, repair_columns
from bench.measure.protocol import Protocol
from bench.measure.scoring import expected_accuracies
from bench.measure.spec import EnsembleSpec
from bench.measure.weights import TrainedWeights
from bench.plugins.methods import Method
from bench.store.cache import Store, write_arrays
from bench.train.ensemble_units import vanilla_member
from reports import records
from reports.records import Result, Settings, StoredFinding
from reports.records.sealed import write_sealed

FEWEST_IMAGES = 20
CHANCE_MARGIN = 0.1


@dataclass(frozen=True)
class Accuracy(Measurement):
    """Clean accuracy with no attacks, an attack's with one, and the worst case with a suite."""

    record_type = Result
    name: ClassVar[str] = records.CLEAN

    spec: EnsembleSpec
    clean: CleanUnit
    attacks: tuple[AttackUnit, ...] = ()
    suite: str | None = None
    suite_name: str | None = None
    """The value of `--attack` that asks for a named suite."""

    @classmethod
    def plan(cls, spec: EnsembleSpec, protocol: Protocol) -> Sequence["Accuracy"]:
        full = [
            _attack_unit(spec, protocol, method, eps, protocol.count_for([method]))
            for method in protocol.methods
            for eps in protocol.budgets_for([method])
        ]
        rows = [cls(spec, CleanUnit(spec, protocol.count))]
        rows += [cls(spec, unit.clean, (unit,)) for unit in full]
        for suite, methods in protocol.suites.items():
            count, name = protocol.count_for(methods), f"{suite.name}-v{suite.version}"
            for eps in protocol.budgets_for(methods):
                stages: list[AttackUnit] = []
                for method in methods:
                    # A run on all the images includes the survivors, so none is made twice.
                    reused = next((u for u in full if u.method == method and u.eps == eps), None)
                    stages.append(
                        reused or _attack_unit(spec, protocol, method, eps, count, stages)
                    )
                # The draws of some attacks depend on which images they get, so a replay lists them.
                shared = (u.method for u in stages[1:] if not u.after)
                listed = [each.name for each in shared if not each.build().batch_independent]
                typed = ",".join([*listed, suite.name])
                rows.append(cls(spec, CleanUnit(spec, count), tuple(stages), name, typed))
        for eps in [] if protocol.suites else protocol.budgets:
            if units := sorted((u for u in full if u.eps == eps), key=lambda u: u.method.name):
                clean = CleanUnit(spec, min(unit.count for unit in units))
                rows.append(cls(spec, clean, tuple(units), "+".join(u.method.name for u in units)))
        return rows

    @property
    def methods(self) -> Sequence[Method[Attack]]:
        return [unit.method for unit in self.attacks]

    @property
    def cli_name(self) -> str:
        return self.suite_name or ",".join(m.origin.cli_name for m in self.methods) or self.name

    @property
    def units(self) -> Sequence[ChunkedUnit]:
        return [self.clean, *self.attacks]

    def identity(self) -> object:
        # Not the units' keys: a suite is the same whether it ran as a cascade or in full.
        attacks = [[unit.method.identity, [e.key for e in unit.held_out]] for unit in self.attacks]
        return [self.clean.key, attacks]

    @cached_property
    def names(self) -> list[str]:
        classes = self.spec.classes
        return [
            unit.method.name + unit.method.build().name_suffix(classes) for unit in self.attacks
        ]

    @cached_property
    def parameters(self) -> dict[str, Any]:
        methods = self.methods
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

    def record(self, store: Store) -> Result:
        images = self.clean.images()
        clean_notes, clean = self.clean.read(store)
        stages = [unit.read(store) for unit in self.attacks]
        right = clean["predicted"] == images.labels
        predicted, broken_by, repairs = clean["predicted"].clone(), Counter[str](), Counter[str]()
        for name, (_, columns) in zip(self.names, stages, strict=True):
            attacked = columns["predicted"][: len(predicted)]
            fell = (predicted == images.labels) & (attacked != images.labels)
            predicted[fell] = attacked[fell]
            broken_by[name] += int(fell.sum())  # One attack may be listed with several settings.
            for repair, credited in repair_columns(columns).items():
                repairs[repair] += int((fell & credited[: len(fell)]).sum())
        survived = predicted == images.labels
        marks = (records.NOT_ATTEMPTED, records.BROKEN, records.SURVIVED)
        last = stages[-1][1] if stages else clean
        methods = self.methods
        minimal = any(method.build().minimal for method in methods)
        distortions = torch.zeros(0)
        if self._unbounded and not minimal:
            distortions = last["distance"][right & ~survived]
        passes = [notes.passes for notes, _ in stages if notes.passes is not None]
        return Result(
            **self.common_fields([notes for notes, _ in stages] or [clean_notes]),
            black_box=bool(methods) and all(method.build().black_box for method in methods),
            thorough=any(each.build().adaptive or each.build().thorough for each in methods),
            for_ensembles=any(method.build().for_ensembles for method in methods),
            adaptive=any(method.build().adaptive for method in methods),
            repairs=dict(repairs),
            libraries=sorted({name for method in methods for name in method.build().libraries}),
            sampling=images.sampling,
            indices=images.indices,
            labels=images.labels.tolist(),
            predicted=predicted.tolist(),
            outcomes="".join(marks[level] for level in (right.int() + survived).tolist()),
            member_correct=[] if self.suite else last["member_hits"].sum(0).tolist(),
            broken_by=dict(broken_by) if self.suite else {},
            distortion=float(distortions.quantile(0.5)) if len(distortions) else None,
            distances=_distances(last["distance"], right, survived) if minimal else [],
            flags=self._flags(stages) if stages else _near_chance(right, images.labels),
            expected=expected_accuracies([clean, *(columns for _, columns in stages)]),
            passes=sum(passes) if stages and len(passes) == len(stages) else None,
            citations=list(
                dict.fromkeys(entry for method in methods for entry in method.citations)
            ),
        )

    def _flags(self, stages: Sequence[tuple[UnitNotes, Columns]]) -> list[StoredFinding]:
        attacks, flags = [method.build() for method in self.methods], dict[str, StoredFinding]()
        adapted = any(attack.adaptive for attack in attacks)
        for attack, (notes, columns) in zip(attacks, stages, strict=True):
            if finding := unconverged(int(columns["late"].sum()), int(columns["eligible"].sum())):
                notes.add([finding])
            answered = adapted and not attack.adaptive
            flags |= {flag.code: flag for flag in notes.flags if not (answered and flag.repairable)}
        if any(a.black_box for a in attacks) or any(repair_columns(each) for _, each in stages):
            flags.pop(NO_GRADIENT.code, None)  # That stage gives the result its meaning.
        return list(flags.values())

    def is_stored(self, store: Store) -> bool:
        everything, samples = self._image_paths(store)
        if self._keeps_images and (not everything.exists() or store.has_damaged_arrays(everything)):
            return False
        return super().is_stored(store) and not store.has_damaged_arrays(samples)

    def publish(self, store: Store) -> None:
        result = self.record(store)
        if self.attacks:
            self._write_images(result, store)
        write_sealed(self.path(store), result)

    def _write_images(self, result: Result, store: Store) -> None:
        broken: dict[int, Tensor] = {}
        for unit in self.attacks:  # Of several attacks' images, the first one's is kept.
            broken = unit.kept_images(store) | broken
        shown = sorted(row for row in broken if row < result.images)[:SAMPLES_KEPT]
        images = self.clean.images()

        def arrays(rows: list[int]) -> dict[str, np.ndarray]:
            clean, _ = images.batch(torch.tensor(rows), CPU)
            adversarial = [broken.get(row, image) for row, image in zip(rows, clean, strict=True)]
            return {
                "indices": np.array(result.indices)[rows],
                "clean": clean.numpy(),
                "adversarial": torch.stack(adversarial).numpy(),
            }

        everything, samples = self._image_paths(store)
        for earlier in (everything, samples):
            earlier.unlink(missing_ok=True)  # They may be of other weights.
        if self._keeps_images:
            more = {"labels": np.array(result.labels), "predicted": np.array(result.predicted)}
            write_arrays(everything, arrays(list(range(result.images))) | more)
        if shown:
            write_arrays(samples, arrays(shown))

    def _image_paths(self, store: Store) -> tuple[Path, Path]:
        name = f"{self.id}.npz"
        return store.layout.adversarial / name, store.layout.samples / name

    @property
    def _keeps_images(self) -> bool:
        return any(unit.keep_images for unit in self.attacks)

    @property
    def _unbounded(self) -> bool:
        return any(unit.eps is None for unit in self.attacks)


def _attack_unit(
    spec: EnsembleSpec,
    protocol: Protocol,
    method: Method[Attack],
    eps: float | None,
    count: int,
    after: Sequence[AttackUnit] = (),
) -> AttackUnit:
    attack, clean = method.build(), CleanUnit(spec, count)
    norm = protocol.norm if attack.bounded or attack.minimal else attack.norms[0]
    sizes = attack.held_out()
    if sizes and not spec.facts.train_images:
        raise InputError(
            f"{method.name} trains ensembles of its own, and no training images of "
            f"{spec.facts.name} were read. Choose another attack."
        )
    held_out = tuple(
        TrainedWeights.of(
            [vanilla_member(spec.held_out, "held-out", i) for i in range(end - size, end)]
        )
        for size, end in zip(sizes, accumulate(sizes), strict=True)
    )
    keep = protocol.keep_images
    return AttackUnit(spec, count, clean, method, eps, norm, held_out, tuple(after), keep)


def _distances(moved: Tensor, right: Tensor, survived: Tensor) -> list[float | None]:
    pairs = zip((moved * right).tolist(), survived.tolist(), strict=True)
    return [None if stands else distance for distance, stands in pairs]


def _near_chance(right: Tensor, labels: Tensor) -> list[StoredFinding]:
    accuracy = float(right.float().mean())
    chance = int(labels.bincount().max()) / len(labels)
    ceiling = min(chance + CHANCE_MARGIN * (1 - chance), 3 * chance)
    if len(labels) < FEWEST_IMAGES or accuracy > ceiling:
        return []
    return [
        StoredFinding(
            code="near-chance",
            message=f"Clean accuracy is {accuracy:.0%}, and always naming the commonest class "
            f"would give {chance:.0%}, so the robust accuracies say little.",
            advice="For given weights, check the normalisation (--mean, --std) and the order of "
            "the labels (--class-map). For a model trained here, train for longer or change the "
            "learning rate.",
        )
    ]
