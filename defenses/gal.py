"""GAL: L = mean CE_m + λ·log Σ_{a<b} exp cos(g_a, g_b), with g_m = ∇ₓCE_m."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor, nn

from attacks.settings import NonNegative, Share
from defenses.defense import Defense, Tradeoff
from defenses.gradients import losses_and_gradients, pairwise_cosines, require_pairs
from defenses.inputs import Batch, Task
from defenses.recipe import Recipe


@dataclass(frozen=True)
class Gal(Defense):
    """Gradient alignment loss: members' input gradients point apart."""

    citation: ClassVar[str] = """@article{kariyappa2019improving,
  title = {Improving Adversarial Robustness of Ensembles with Diversity Training},
  author = {Kariyappa, Sanjay and Qureshi, Moinuddin K.},
  journal = {arXiv:1901.09981},
  year = {2019}}"""
    joint: ClassVar[bool] = True

    weight: NonNegative = 0.5
    """λ, the weight of the alignment term."""
    sigma: NonNegative = 0.045
    """The Gaussian noise on half of the images."""
    relu_slope: Share = 0.1
    """The leaky ReLU's slope, which lets the second derivative through."""

    def tradeoff(self) -> Tradeoff:
        return Tradeoff.around("weight", self.weight)

    def check(self, task: Task) -> None:
        require_pairs(task)

    def recipe(self, shared: Recipe) -> Recipe:
        return replace(shared, relu_slope=self.relu_slope)

    def transform(self, batch: Batch) -> Tensor:
        clean, noisy = batch.x.tensor_split(2)
        return torch.cat([clean, (noisy + self.sigma * torch.randn_like(noisy)).clamp_(0, 1)])

    def loss(self, members: Sequence[nn.Module], batch: Batch) -> Tensor:
        losses, gradients = losses_and_gradients(members, batch.x, batch.y)
        alignment = pairwise_cosines(gradients).logsumexp(-1).mean()
        return losses.mean() + self.weight * alignment
