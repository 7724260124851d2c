"""Timing work on a device."""

import time
from collections.abc import Callable

import torch


def stopwatch(device: torch.device) -> Callable[[], float]:
    """Return a function for the elapsed seconds. On a CPU, waits for a busy core do not count."""
    wall, processor = time.perf_counter(), time.process_time()

    def seconds() -> float:
        passed = time.perf_counter() - wall
        return min(passed, time.process_time() - processor) if device.type == "cpu" else passed

    return seconds
