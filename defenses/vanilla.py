"""The two controls: members that differ only in their seeds, without and with white noise."""

from dataclasses import dataclass

import torch
from torch import Tensor

from attacks.settings import NonNegative
from defenses.defense import Defense, Tradeoff
from defenses.inputs import Batch


@dataclass(frozen=True)
class Vanilla(Defense):
    """Independent members, trained normally."""

    def depends_on_size(self) -> bool:
        return False


@dataclass(frozen=True)
class GaussianNoise(Vanilla):
    """Independent members, trained on images with white Gaussian noise."""

    sigma: NonNegative = 0.08
    """The noise's standard deviation."""

    def tradeoff(self) -> Tradeoff:
        return Tradeoff.around("sigma", self.sigma)

    def transform(self, batch: Batch) -> Tensor:
        return (batch.x + self.sigma * torch.randn_like(batch.x)).clamp_(0, 1)
