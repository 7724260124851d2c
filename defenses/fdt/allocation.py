"""The class that each image is attacked towards, its x′, and the members left weak to that."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from attacks.step import jitter, sign_ascent
from defenses.defense import Precomputed
from defenses.inputs import TrainingSet

LEVELS = 127

Scheme = Literal["round-robin", "uniform", "none"]


def partition(
    labels: NDArray[np.int64], classes: int, rng: np.random.Generator
) -> NDArray[np.int64]:
    """Each image's target: every class is cut at random into equal parts, one for each other."""
    targets = np.empty_like(labels)
    for label in np.unique(labels):
        images = rng.permutation(np.flatnonzero(labels == label))
        # Shuffled, so that a class with too few images does not always miss the same targets.
        offsets = np.resize(rng.permutation(classes - 1) + 1, len(images))
        targets[images] = (label + offsets) % classes
    return targets


def weaknesses(
    labels: NDArray[np.int64],
    targets: NDArray[np.int64],
    members: int,
    classes: int,
    scheme: Scheme,
    rng: np.random.Generator,
) -> NDArray[np.bool_]:
    """Entry (m, i) says whether member m is left weak to attacks from labels[i] to targets[i].

    Each direction is weak in ⌈M/2⌉−1 members, so that any ⌈M/2⌉ of them share no weakness
    (the paper's Eq. 11). With one or two members, that is none. Only the directions asked for
    are dealt, since 10,000 classes have a hundred million.
    """
    weak = np.zeros((members, len(labels)), dtype=bool)
    if scheme == "none":
        return weak
    copies = math.ceil(members / 2) - 1
    directions = labels * (classes - 1) + (targets - labels - 1) % classes
    if scheme == "round-robin":
        dealt = (directions[:, None] * copies + np.arange(copies)) % members
    else:
        dealt = _random_rows(directions, members, rng).argsort(1)[:, :copies]
    weak[dealt, np.arange(len(labels))[:, None]] = True
    return weak


def _random_rows(
    rows: NDArray[np.int64], width: int, rng: np.random.Generator
) -> NDArray[np.float64]:
    """These rows of an endless table of uniform numbers, skipping the rows in between."""
    wanted, places = np.unique(rows, return_inverse=True)
    stream = np.random.PCG64()
    stream.state = rng.bit_generator.state  # type: ignore[assignment]
    reader, table = np.random.Generator(stream), np.empty((len(wanted), width))
    for row, skipped in zip(table, np.diff(wanted, prepend=-1) - 1, strict=True):
        stream.advance(int(skipped) * width)
        reader.random(out=row)
    return table[places]


def lost_classes(labels: NDArray[np.int64], weak_images: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The images of those classes that would vanish if the weak images were dropped."""
    return ~np.isin(labels, labels[~weak_images])


def targets_of(data: TrainingSet, partition_number: int) -> Tensor:
    rng = data.rng("partition", partition_number)
    return torch.from_numpy(partition(data.labels.numpy(), data.classes, rng))


@dataclass(frozen=True)
class TargetedImages(Precomputed):
    """x′ − x for one partition, as int8 in units of eps/127: a quarter of float32's size."""

    partition_number: int
    eps: float
    step_size: float
    steps: int

    def per_image(self, data: TrainingSet) -> Tensor:
        return targets_of(data, self.partition_number)

    def compute(self, surrogate: nn.Module, x: Tensor, per_image: Tensor) -> Tensor:
        adversarial = sign_ascent(
            lambda near: -F.cross_entropy(surrogate(near), per_image, reduction="sum"),
            x,
            eps=self.eps,
            step_size=self.step_size,
            steps=self.steps,
            momentum=1.0,
            start=jitter(x, self.eps),
        )
        return ((adversarial - x) * (LEVELS / self.eps)).round().to(torch.int8)


def restore(x: Tensor, offsets: Tensor, eps: float) -> Tensor:
    return x + offsets * (eps / LEVELS)
