"""A training unit's time: a plain step of its network, times what its defense adds to one."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from itertools import count
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.utils.flop_counter import FlopCounterMode

from bench.models.architecture import Architecture
from bench.models.tuning import tuned_for_attacks
from bench.running.estimate.timing import Work, counts_of, seconds, seconds_per_image
from bench.train.batches import to_float
from bench.train.loop import Trainer, TrainerConfig
from bench.train.precomputed import BATCH_SIZES, PrecomputeUnit
from bench.train.train_unit import TrainingSetup, TrainUnit
from defenses.defense import Defense
from defenses.inputs import Epoch, Task, TrainingSet

Value = TypeVar("Value")

NOISE_IMAGES = 512
MOST_MEMBERS = 3
# Past these, a defense is timed on a ResNet-20: one TRS step on a WRN-34-10 takes minutes.
MOST_SECONDS_PER_IMAGE = 0.05
MOST_PARAMETERS = 5_000_000


class TrainingTimes:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._known: dict[Hashable, Any] = {}

    def of_training(self, unit: TrainUnit) -> float:
        if not unit.recipe.epochs:
            return 0.0
        images = unit.setup.images * self._share_of_images(unit) * unit.recipe.epochs
        return images * self._plain(unit)[0] * self._factor(unit) * self._growth(unit)

    def of_precomputing(self, unit: PrecomputeUnit) -> float:
        return unit.surrogate.setup.images * self._precomputed(unit)[0]

    def _once(self, key: Hashable, measure: Callable[[], Value]) -> Value:
        if key not in self._known:
            self._known[key] = measure()
        value: Value = self._known[key]
        return value

    def _plain(self, unit: TrainUnit) -> tuple[float, bool]:
        """A vanilla member's seconds for an image, and whether its network is a heavy one."""

        def measure() -> tuple[float, bool]:
            trainer = self._trainer(unit, Defense(), 1)
            rate, _ = seconds_per_image(
                lambda batch: _stepper(trainer, batch, None), _batch(unit), self.device
            )
            parameters = sum(parameter.numel() for parameter in trainer.members.parameters())
            return rate, rate > MOST_SECONDS_PER_IMAGE or parameters > MOST_PARAMETERS

        return self._once(("plain", _network(unit.setup), _batch(unit)), measure)

    def _factor(self, unit: TrainUnit) -> float:
        """The defense's step against a plain one, on the same batch, with a few members."""
        if unit.defense.name == "vanilla" and unit.defense.origin.builtin:
            return 1.0
        light = _on(unit, "resnet20") if self._plain(unit)[1] else unit
        defense, members = unit.defense.build(), min(len(unit.indices), MOST_MEMBERS)

        def measure() -> float:
            trainer, rows = self._trainer(light, defense, members), self._rows(light)
            rate, batch = seconds_per_image(
                lambda batch: _stepper(trainer, batch, rows), _batch(light), self.device
            )
            plain = _stepper(self._trainer(light, Defense(), 1), batch, None)
            return rate * batch / seconds(plain, self.device)

        return self._once(("factor", _network(light.setup), counts_of(defense), members), measure)

    def _growth(self, unit: TrainUnit) -> float:
        """From a few members to all, by counting operations: DVERGE's grow with the square."""
        if len(unit.indices) <= MOST_MEMBERS:
            return 1.0
        tiny, defense = _on(unit, "resnet20-narrow"), unit.defense.build()

        def operations(members: int) -> int:
            def measure() -> int:
                step = _stepper(self._trainer(tiny, defense, members), 2, self._rows(tiny))
                with _Counter(display=False) as counter:
                    step()
                return counter.get_total_flops()

            return self._once(
                ("operations", counts_of(defense), _network(tiny.setup), members), measure
            )

        return operations(len(unit.indices)) / operations(MOST_MEMBERS)

    def _share_of_images(self, unit: TrainUnit) -> float:
        """An FDT member skips some."""
        defense, setup = unit.defense.build(), unit.setup

        def measure() -> float:
            data, member = self._noise(setup), None if defense.joint else 0
            indices = defense.plan_epoch(Epoch(_task(unit, unit.size), data, 0, member)).indices
            return 1.0 if indices is None else len(indices) / len(data.labels)

        return self._once(("share", repr(defense), setup.classes, unit.size), measure)

    def _precomputed(self, unit: PrecomputeUnit) -> tuple[float, Tensor]:
        """The seconds for an image, and one row."""
        setup, wanted = unit.surrogate.setup, unit.wanted

        def measure() -> tuple[float, Tensor]:
            data, member = self._noise(setup), setup.arch.member(setup.facts.shape, setup.classes)
            surrogate = tuned_for_attacks(member.eval()).to(self.device).requires_grad_(False)
            x, per_image = data.images.to(self.device), wanted.per_image(data).to(self.device)

            def work_on(batch: int) -> Callable[[], Tensor]:
                return lambda: wanted.compute(surrogate, to_float(x[:batch]), per_image[:batch])

            full = min(BATCH_SIZES[self.device.type], len(x))
            return seconds_per_image(work_on, full, self.device)[0], work_on(1)().detach()

        # Not all of its counts, since FDT numbers its partitions.
        steps = getattr(wanted, "steps", None)
        return self._once(("precomputed", _network(setup), type(wanted), steps), measure)

    def _rows(self, unit: TrainUnit) -> Tensor | None:
        if not unit.precomputed:
            return None
        _, row = self._precomputed(next(iter(unit.precomputed.values())))
        return row.expand(NOISE_IMAGES, *row.shape[1:])

    def _noise(self, setup: TrainingSetup) -> TrainingSet:
        shape, classes = setup.facts.shape, setup.classes

        def draw() -> TrainingSet:
            images = torch.randint(256, (NOISE_IMAGES, *shape), dtype=torch.uint8)
            return TrainingSet(images, torch.arange(NOISE_IMAGES) % classes, classes, seed=0)

        return self._once(("noise", shape, classes), draw)

    def _trainer(self, unit: TrainUnit, defense: Defense, members: int) -> Trainer:
        setup, recipe = unit.setup, unit.recipe
        networks = [
            setup.arch.member(setup.facts.shape, setup.classes, relu_slope=recipe.relu_slope)
            for _ in range(members)
        ]
        task = _task(unit, members if defense.joint else unit.size)
        config = TrainerConfig(
            defense, recipe, task, self._noise(setup), None if defense.joint else 0, 0
        )
        return Trainer(config, networks, self.device)


class _Counter(FlopCounterMode):
    """Without its account by module, whose hooks refuse gradients with respect to images."""

    def __enter__(self) -> "_Counter":
        super().__enter__()  # type: ignore[no-untyped-call]
        self.mod_tracker.__exit__()
        return self


def _stepper(trainer: Trainer, batch: int, rows: Tensor | None) -> Work:
    """Each call takes one step. The weights stay put, so that noise cannot blow them up."""
    recipe = replace(trainer.config.recipe, batch_size=batch, lr=0.0)
    trainer.config = replace(trainer.config, recipe=recipe)

    def steps() -> Iterator[object]:
        for epoch in count():
            yield from trainer.steps(epoch % recipe.epochs, rows)

    return steps().__next__


def _task(unit: TrainUnit, members: int) -> Task:
    return Task(members, unit.setup.classes, unit.setup.facts.shape, unit.recipe.epochs)


def _batch(unit: TrainUnit) -> int:
    return min(unit.recipe.batch_size, unit.setup.images, NOISE_IMAGES)


def _network(setup: TrainingSetup) -> Hashable:
    return setup.arch, setup.facts.shape, setup.classes, setup.recipe.precision


def _on(unit: TrainUnit, arch: str) -> TrainUnit:
    return replace(unit, setup=replace(unit.setup, arch=Architecture.find(arch)))
