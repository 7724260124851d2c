"""How long units will take: one real training step is timed, and an attack's passes are counted."""

import dataclasses
import statistics
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import chain, count
from typing import Any

import torch
from torch import Tensor, nn

from bench.devices.precision import full_float32
from bench.devices.seeding import seeded
from bench.devices.timing import stopwatch
from bench.measure.chunked import ChunkedUnit, chunk_size
from bench.measure.scoring import attacked_form
from bench.measure.weights import TrainedWeights
from bench.store.cache import Store
from bench.store.units import Unit
from bench.train.batches import to_float
from bench.train.ensemble_units import config_on_noise
from bench.train.loop import Trainer
from bench.train.precomputed import PrecomputeUnit, batch_size
from bench.train.train_unit import TrainingSetup, TrainUnit
from defenses.inputs import Epoch

NOISE_IMAGES = 512
LONG_ENOUGH = 0.15
"""Seconds. Work that takes this long is neither repeated nor tried on a larger batch."""


class Estimator:
    """Units that differ only in what costs no time share one measurement."""

    def __init__(self, device: torch.device, store: Store) -> None:
        self.device, self.store = device, store
        self._known: dict[Hashable, Any] = {}

    def seconds(self, units: Sequence[Unit]) -> dict[str, float]:
        """Return each unit's seconds by its key, leaving out units that cannot be estimated."""
        times, obstacles = {}, dict[str, Unit]()
        with seeded(0, self.device):
            for unit in units:
                try:
                    times[unit.key] = self._seconds(unit)
                except Exception as error:  # A plug-in may not work on noise.
                    obstacles.setdefault(repr(error), unit)
        for obstacle, unit in obstacles.items():
            self.store.log(f"Could not time '{unit.title}' and its like: {obstacle}")
        return times

    def _seconds(self, unit: Unit) -> float:
        match unit:
            case TrainUnit(recipe=recipe) if not recipe.epochs:
                return 0.0
            case TrainUnit(setup=setup, recipe=recipe):
                step = _counts(unit.defense.build()), len(unit.indices), recipe.precision
                rate: float = self._once(
                    self._training, unit, _network(setup), step, recipe.batch_size
                )
                return recipe.epochs * setup.images * _share_of_images(unit) * rate
            case PrecomputeUnit():
                return unit.surrogate.setup.images * self._precomputed(unit)[0]
            case ChunkedUnit(spec=spec):
                work = unit.name, repr(unit.parameters | {"eps": None})
                passes = self._once(type(unit).passes, unit, work, spec.members, spec.classes)
                network = (spec.arch, spec.facts.shape) if spec.weights.needs else spec.weights.key
                rates = self._once(self._passing, unit, network, unit.count)
                other = self._once(self._beside_passes, unit, work, spec.facts.shape)
                return float(unit.count * (passes[0] * rates[0] + passes[1] * rates[1] + other))
        raise NotImplementedError(type(unit).__name__)

    def _once(self, measure: Callable[[Any], Any], unit: Unit, *alike: Hashable) -> Any:
        """Measure once for all units that are `alike`. A slow failure is not repeated either."""
        if (key := (measure.__name__, *alike)) not in self._known:
            try:
                self._known[key] = measure(unit)
            except Exception as error:
                self._known[key] = error
        if isinstance(known := self._known[key], Exception):
            raise known
        return known

    def _training(self, unit: TrainUnit) -> float:
        setup, config, rows = unit.setup, config_on_noise(unit, NOISE_IMAGES), None
        if unit.precomputed:
            row = self._precomputed(next(iter(unit.precomputed.values())))[1]
            rows = row.expand(NOISE_IMAGES, *row.shape[1:])
        members = [setup.arch.member(setup.facts.shape, setup.classes) for _ in unit.indices]
        middle = unit.recipe.epochs // 2  # By then, most defenses have faded in.

        def step_on(batch: int) -> Callable[[], object]:
            # The weights stay put, so that noise cannot blow them up.
            recipe = dataclasses.replace(unit.recipe, batch_size=batch, lr=0.0)
            trainer = Trainer(dataclasses.replace(config, recipe=recipe), members, self.device)
            epochs = (trainer.steps(number % recipe.epochs, rows) for number in count(middle))
            return chain.from_iterable(epochs).__next__

        return self._per_image(step_on, min(unit.recipe.batch_size, setup.images, NOISE_IMAGES))

    def _precomputed(self, unit: PrecomputeUnit) -> tuple[float, Tensor]:
        """The seconds for an image, and one row."""
        # Not all of its counts, since FDT numbers its partitions.
        alike = _network(unit.surrogate.setup), type(unit.wanted), getattr(unit.wanted, "steps", 0)
        found: tuple[float, Tensor] = self._once(self._computing, unit, *alike)
        return found

    def _computing(self, unit: PrecomputeUnit) -> tuple[float, Tensor]:
        setup, wanted = unit.surrogate.setup, unit.wanted
        data = config_on_noise(unit.surrogate, NOISE_IMAGES).data
        member = setup.arch.member(setup.facts.shape, setup.classes)
        (surrogate,) = attacked_form([member], "softmax", setup.classes).to(self.device).members
        x, known = data.images.to(self.device), wanted.per_image(data).to(self.device)

        def compute_on(batch: int) -> Callable[[], Tensor]:
            return lambda: wanted.compute(surrogate, to_float(x[:batch]), known[:batch])

        full = min(batch_size(self.device, x.shape), len(x))
        return self._per_image(compute_on, full), compute_on(1)().detach()

    def _beside_passes(self, unit: ChunkedUnit) -> float:
        return unit.seconds_beside_passes(self.device)

    def _passing(self, unit: ChunkedUnit) -> list[float]:
        """Time one image's pass through one member, without a gradient and with."""
        spec, weights, shape = unit.spec, unit.spec.weights, unit.spec.facts.shape
        members: Sequence[nn.Module] = (
            [weights.arch.member(shape, spec.classes)]
            if isinstance(weights, TrainedWeights) and weights.units
            else weights.members(self.store)
        )
        target = attacked_form(members, "softmax", spec.classes).to(self.device)
        size = chunk_size(members[0].to(self.device).eval(), torch.rand(1, *shape).to(self.device))

        def pass_on(gradient: bool, batch: int) -> Callable[[], object]:
            x = torch.rand(batch, *shape, device=self.device, requires_grad=gradient)
            return lambda: torch.autograd.grad(target(x)[:, 0].sum(), x) if gradient else target(x)

        standing = max(1, min(size, unit.count) // 2)
        with full_float32(self.device):
            rates = [self._per_image(partial(pass_on, each), standing) for each in (False, True)]
        return [rate / len(members) for rate in rates]

    def _per_image(self, work_on: Callable[[int], Callable[[], object]], full_batch: int) -> float:
        """Time an image, on the full batch where that is quick and on a smaller one elsewhere."""
        batch = min(2, full_batch)
        while True:
            work, times = work_on(batch), list[float]()
            while len(times) < 2 or (len(times) < 6 and sum(times[1:]) < LONG_ENOUGH):
                elapsed = stopwatch(self.device)
                work()
                if self.device.type == "cuda":
                    torch.cuda.synchronize(self.device)
                times.append(elapsed())
            taken = statistics.median(times[1:])  # The first call warms up.
            affordable = int(batch * LONG_ENOUGH / max(taken, 1e-6))
            if batch == full_batch or affordable < 2 * batch:
                return taken / batch
            batch = min(full_batch, affordable)


def _share_of_images(unit: TrainUnit) -> float:
    """Return the share of the images that the defense trains on in an epoch."""
    config = config_on_noise(unit, NOISE_IMAGES)
    epoch = Epoch(config.task, config.data, config.task.epochs // 2, config.member)
    indices = config.defense.plan_epoch(epoch).indices
    return 1.0 if indices is None else len(indices) / NOISE_IMAGES


def _network(setup: TrainingSetup) -> Hashable:
    return setup.arch, setup.facts.shape, setup.classes


def _counts(settings: Any) -> Hashable:
    """A method's class and whole-number settings. Strengths and thresholds cost no time."""
    return type(settings), *(value for value in vars(settings).values() if isinstance(value, int))
