"""The control for FDT: noise at every frequency, and nothing else."""

from dataclasses import dataclass

import torch
from torch import Tensor

from attacks.settings import NonNegative
from defenses.contract import Batch
from defenses.vanilla import Vanilla


@dataclass(frozen=True)
class GaussianNoise(Vanilla):
    """Independent members, trained on images with white Gaussian noise."""

    sigma: NonNegative = 0.08
    """The noise's standard deviation."""

    def transform(self, batch: Batch) -> Tensor:
        return (batch.x + self.sigma * torch.randn_like(batch.x)).clamp_(0, 1)
