"""Devices: choosing one, seeding it, measuring its memory, and describing it for the record."""

import ctypes
import platform
import random
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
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


def find_device(name: str | None, tell: Callable[[str], None] = print) -> torch.device:
    """Unnamed, the first GPU if it works, and else the CPU; `tell` hears why not."""
    if name is None:
        try:
            return find_device("cuda" if torch.cuda.device_count() else "cpu")
        except InputError as error:
            tell(f"{error} Going on with the CPU.")
            return torch.device("cpu")
    kind, _, index = name.strip().lower().partition(":")
    if kind == "cpu" and not index:
        return torch.device("cpu")
    if kind != "cuda" or not (index or "0").isdecimal():
        raise InputError(f"Unknown device '{name}'. Use cpu, cuda or cuda:N.")
    if int(index or 0) >= (count := torch.cuda.device_count()):
        raise InputError(f"The device '{name}' is not there: torch sees {count} CUDA devices.")
    try_kernel(device := torch.device("cuda", int(index or 0)))
    return device


def try_kernel(device: torch.device) -> None:
    """torch counts a card even if its driver is too old, or this build has no code for it."""
    try:
        ones = torch.ones(1, 1, 2, 2, device=device)
        torch.conv2d(ones, ones).item()
    except RuntimeError as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        advice = ""
        if re.search("driver|kernel image|arch", reason, re.IGNORECASE):
            advice = (
                f" This torch is built for CUDA {torch.version.cuda}. A driver for CUDA 12, or a "
                "V100 or older card, needs the cu126 wheels of torch (2.14 at most) and "
                "torchvision. A Blackwell card needs cu130 or later."
            )
        raise InputError(f"torch cannot run on {device}: {reason}.{advice}") from error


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
    """No TF32 or bfloat16 behind the scenes, whose few bits would round small perturbations away.

    torch has older and newer switches for this, and raises on reading one if they disagree.
    """
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    newer = (backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv, mkldnn.rnn)
    before, matmul, convolutions = [each.fp32_precision for each in newer], "highest", True
    with suppress(RuntimeError):
        matmul = torch.get_float32_matmul_precision()
    with suppress(RuntimeError):
        convolutions = cudnn.allow_tf32
    try:
        torch.set_float32_matmul_precision("highest")
        cudnn.allow_tf32 = False
        for switch in newer:
            switch.fp32_precision = "ieee"
        # ART uses the current device.
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            yield
    finally:
        torch.set_float32_matmul_precision(matmul)
        cudnn.allow_tf32 = convolutions
        for switch, value in zip(newer, before, strict=True):
            switch.fp32_precision = "none"  # It follows the global switch again, if it did.
            if switch.fp32_precision != value:
                switch.fp32_precision = value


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
