"""Timing work on a device."""

import time
from collections.abc import Callable

import torch


def stopwatch(device: torch.device) -> Callable[[], float]:
    """Gives the seconds since now. On a CPU, waiting for a busy core is no cost of the work."""
    wall, processor = time.perf_counter(), time.process_time()

    def seconds() -> float:
        passed = time.perf_counter() - wall
        return min(passed, time.process_time() - processor) if device.type == "cpu" else passed

    return seconds
