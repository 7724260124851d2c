"""The options with which someone's model is read, and the result of reading it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from attacks.combiners import Combiner
from bench.data import DataFacts, Dataset
from bench.errors import InputError
from bench.models.architecture import Architecture
from bench.models.ensemble import Normalizer
from bench.train.batches import to_float
from reports.records import StoredFinding

# Models are tried on as many images as have these pixels: 64 of CIFAR's, or two photos.
SAMPLE_PIXELS = 64 * 32 * 32
FEWEST_SAMPLED, MOST_SAMPLED = 2, 64

UNNORMALISED = StoredFinding(
    code="no-normalisation",
    message="The weights came with no normalisation, so the network saw pixels in [0, 1]. "
    "Most are trained on normalised images, and score too low without them.",
    advice="Give the training's values with --mean and --std; for none, --mean 0 --std 1.",
)


@dataclass(frozen=True)
class Loading:
    """How to read a model, beyond its name: the options of `bench eval`, and the data."""

    facts: DataFacts
    sample: Tensor
    """A few real images, on which every model is tried."""
    arch: Architecture | None
    mean: tuple[float, ...] | None
    std: tuple[float, ...] | None
    relu_slope: float
    straight_through: tuple[str, ...]
    logits: str | None
    standard_classes: bool
    """Whether the data has a named dataset's classes, and no class map."""
    allow_code: bool
    norm: str
    model_dir: Path

    @property
    def classes(self) -> int:
        return len(self.facts.class_names)

    def normalizer(self) -> Normalizer | None:
        return Normalizer(self.mean or [0.0], self.std or [1.0]) if self.mean or self.std else None

    def refuse_normalisation(self, name: str) -> None:
        if self.mean or self.std:
            raise InputError(f"{name} has its own normalisation, so leave out --mean and --std.")


@dataclass(frozen=True)
class Loaded:
    """One MODEL, as members that take images in [0, 1] and give logits."""

    members: list[nn.Module]
    arch: str
    classes: int
    code: object = None
    """Identifies the code or the file that defines it."""
    opaque: bool = True
    """False if `code` and the state dicts are sure to decide all that it computes."""
    rule: str | None = None
    """The built-in rule of a given `Ensemble`."""
    combiner: Combiner | None = None
    """The ensemble's own combiner, in place of a built-in rule."""
    flags: Sequence[StoredFinding] = ()


def sample_of(dataset: Dataset) -> Tensor:
    fitting = SAMPLE_PIXELS // (dataset.facts.shape[1] * dataset.facts.shape[2])
    images = dataset.attacked(max(FEWEST_SAMPLED, min(MOST_SAMPLED, fitting)))
    return to_float(torch.from_numpy(images.pixels))
