"""Timing work on a batch that is small enough for the work's cost."""

import dataclasses
import statistics
from collections.abc import Callable
from time import perf_counter

import torch

FIRST_BATCH = 2
LONG_ENOUGH = 0.15
"""Seconds. A call that takes this long is not tried on a larger batch."""
REPEATS = 5

Work = Callable[[], object]


def seconds(work: Work, device: torch.device) -> float:
    """Of one call, after another that warms up."""
    work()
    times: list[float] = []
    while len(times) < REPEATS and sum(times) < LONG_ENOUGH:
        _wait_for(device)
        started = perf_counter()
        work()
        _wait_for(device)
        times.append(perf_counter() - started)
    return statistics.median(times)


def seconds_per_image(
    work_on: Callable[[int], Work], full_batch: int, device: torch.device
) -> tuple[float, int]:
    """With the batch that it was measured on: the full one, where that is quick."""
    batch = min(FIRST_BATCH, full_batch)
    while True:
        taken = seconds(work_on(batch), device)
        affordable = int(batch * LONG_ENOUGH / max(taken, 1e-6))
        if batch == full_batch or affordable < 2 * batch:
            return taken / batch, batch
        batch = min(full_batch, affordable)


def counts_of(settings: object) -> tuple[object, ...]:
    """A method's class and whole-number settings. Strengths and thresholds cost no time."""
    assert dataclasses.is_dataclass(settings)
    values = [getattr(settings, field.name) for field in dataclasses.fields(settings)]
    return type(settings), *(value for value in values if isinstance(value, int))


def _wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
