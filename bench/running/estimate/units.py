"""The time of each unit, and of all of them side by side."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch

from bench.measure.chunked import ChunkedUnit
from bench.running.devices import seeded
from bench.running.estimate.attacking import AttackTimes
from bench.running.estimate.training import TrainingTimes
from bench.store.cache import Store
from bench.store.units import Unit
from bench.train.precomputed import PrecomputeUnit
from bench.train.train_unit import TrainUnit


def estimate(units: Sequence[Unit], device: torch.device, store: Store) -> dict[str, float]:
    """Seconds by key, for those that can be estimated."""
    training, attacking = TrainingTimes(device), AttackTimes(device, store)

    def seconds(unit: Unit) -> float | None:
        match unit:
            case TrainUnit():
                return training.of_training(unit)
            case PrecomputeUnit():
                return training.of_precomputing(unit)
            case ChunkedUnit():
                return attacking.of(unit)
        return None

    times = {}
    obstacles: dict[str, Unit] = {}
    with seeded(0, device):
        for unit in units:
            try:
                if (taken := seconds(unit)) is not None:
                    times[unit.key] = taken
            except Exception as error:  # A plug-in may not work on noise, or in a small form.
                obstacles.setdefault(repr(error), unit)
    for obstacle, unit in obstacles.items():
        store.tell(f"Could not time '{unit.title}' and its like: {obstacle}")
    return times


def side_by_side(units: Sequence[Unit], times: Mapping[str, float], at_once: int) -> float:
    """A lower bound: the work shared evenly, or the longest chain of needs."""
    ends: dict[str, float] = {}
    for unit in units:
        start = max((ends.get(need.key, 0.0) for need in unit.needs), default=0.0)
        ends[unit.key] = start + times.get(unit.key, 0.0)
    return max([sum(times.values()) / at_once, *ends.values()])


@contextmanager
def using_threads(threads: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        yield
    finally:
        torch.set_num_threads(before)
