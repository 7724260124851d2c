"""Where and how work runs. None of it is part of a result's identity."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Placement:
    out: Path = Path("runs")
    device: str | None = None
    workers: int | None = None
    launcher: str = "local"
    slurm: Mapping[str, str] = field(default_factory=dict)
    compile: bool | None = None
