"""x′: each training image, attacked on the surrogate towards its part's target."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from attacks.geometry import jitter, sign_ascent
from defenses.contract import Precomputed, TrainingSet
from defenses.fdt.allocation import partition

LEVELS = 127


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
