"""The hardware and library versions that every record names."""

import platform
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path

import torch

from reports.records import Provenance
from reports.text import counted

RECORDED_LIBRARIES = ("fdt-bench", "torch", "adversarial-robustness-toolbox", "pyautoattack")

library_version = cache(version)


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
