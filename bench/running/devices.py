"""Devices: choosing one, seeding it, measuring its memory, and describing it for the record."""

import ctypes
import platform
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

from bench.errors import InputError
from bench.plugins.methods import library_version
from reports.records import Provenance
from reports.text import counted

RECORDED_LIBRARIES = ("fdt-bench", "torch", "adversarial-robustness-toolbox", "pyautoattack")


def find_device(name: str | None) -> torch.device:
    if name is None:
        return torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.strip().lower().partition(":")
    if kind == "cpu" and not index:
        return torch.device("cpu")
    if kind != "cuda" or not (index or "0").isdecimal():
        raise InputError(f"Unknown device '{name}'. Use cpu, cuda or cuda:N.")
    if int(index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"The device '{name}' is not there: torch sees {count} CUDA devices.")
    return torch.device("cuda", int(index or 0))


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed the global generators, which plug-ins and libraries use, and put them back after."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            torch.cuda.default_generators[device.index].manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed % 2**32)  # noqa: NPY002
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)  # noqa: NPY002


def stopwatch(device: torch.device) -> Callable[[], float]:
    """Gives the seconds since now. On a CPU, waiting for a busy core is no cost of the work."""
    wall, processor = time.perf_counter(), time.process_time()

    def seconds() -> float:
        passed = time.perf_counter() - wall
        return min(passed, time.process_time() - processor) if device.type == "cpu" else passed

    return seconds


@contextmanager
def full_float32(device: torch.device) -> Iterator[None]:
    """No TF32, whose ten bits would round small perturbations away."""
    if device.type != "cuda":
        yield
        return
    backends: tuple[Any, ...] = (torch.backends.cuda.matmul, torch.backends.cudnn)
    before = [backend.allow_tf32 for backend in backends]
    try:
        for backend in backends:
            backend.allow_tf32 = False
        with torch.cuda.device(device):  # ART uses the current device.
            yield
    finally:
        for backend, allowed in zip(backends, before, strict=True):
            backend.allow_tf32 = allowed


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{_processor()}, {counted(torch.get_num_threads(), 'thread')}"


@cache
def _processor() -> str:
    linux = Path("/proc/cpuinfo")
    lines = linux.read_text().splitlines() if linux.exists() else []
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(models, platform.processor() or platform.machine())


def provenance(device: torch.device) -> Provenance:
    versions = {library: library_version(library) for library in RECORDED_LIBRARIES}
    return Provenance(
        created=datetime.now(UTC),
        hardware=describe_device(device),
        versions={"python": platform.python_version(), **versions},
    )


M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # glibc's names for mallopt's options


def keep_freed_memory() -> None:
    """glibc hands a step's activations back to the system, and the next faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.malloc_trim(0)  # What earlier work left would count towards this one's peak.
        libc.mallopt(M_TRIM_THRESHOLD, 2**30)
        libc.mallopt(M_MMAP_THRESHOLD, 2**25)


class PeakMemory:
    """The most that a GPU had allocated, or the process's largest resident size when sampled."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.process = psutil.Process()
        self.resident = 0
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)

    def sample(self) -> None:
        if self.device.type == "cpu":
            self.resident = max(self.resident, self.process.memory_info().rss)

    @property
    def bytes(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.max_memory_allocated(self.device)
        return self.resident
