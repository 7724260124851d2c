"""An ensemble under evaluation: its weights, its images, and what its record says of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from attacks.settings import Rule
from bench.data import DataFacts, DataSource, load
from bench.measure.weights import Weights
from bench.train.batches import to_float
from defenses.recipe import derive_seed
from reports.records import Flag, Settings
from reports.records.sealed import digest


@dataclass(frozen=True)
class Images:
    """The attacked images, on the CPU."""

    indices: list[int]
    pixels: Tensor
    labels: Tensor
    sampling: Literal["first", "stratified"]

    def batch(self, rows: Tensor, device: torch.device) -> tuple[Tensor, Tensor]:
        return to_float(self.pixels[rows].to(device)), self.labels[rows].to(device)


@dataclass(frozen=True, eq=False, kw_only=True)
class Subject:
    weights: Weights
    source: DataSource
    facts: DataFacts
    rule: Rule
    seed: int
    label: str
    defense: str
    arch: str
    members: int
    preset: str
    series: str
    """A hash of what was asked for, less the seed. A new version of a method replaces the old."""
    command: Sequence[str]
    """The words that ask for this ensemble again."""
    revision: str = ""
    settings: Settings = field(default_factory=dict)
    changed: Settings = field(default_factory=dict)
    citations: Sequence[str] = ()
    flags: Sequence[Flag] = ()

    @property
    def id(self) -> str:
        return digest([self.series, self.seed])

    @property
    def title(self) -> str:
        return f"{self.label}, seed {self.seed}" if self.weights.needs else self.label

    @property
    def classes(self) -> int:
        return len(self.facts.class_names)

    def identity(self) -> object:
        """What decides an attack's outcomes; a label or a preset's name does not."""
        return [self.weights.key, self.facts.fingerprint, self.rule, self.seed]

    def images(self, count: int) -> Images:
        indices, pixels, labels, sampling = load(self.source).attacked(count)
        return Images(
            indices.tolist(), torch.from_numpy(pixels), torch.from_numpy(labels), sampling
        )

    def image_seeds(self, images: Images, rows: Tensor) -> list[int]:
        return [derive_seed(self.seed, "attack", images.indices[row]) for row in rows.tolist()]
