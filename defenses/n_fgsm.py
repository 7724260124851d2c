"""Single-step adversarial training, kept from collapsing by strong noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from attacks.settings import NonNegative, Share
from attacks.step import jitter
from defenses.defense import Tradeoff
from defenses.inputs import Batch
from defenses.vanilla import Vanilla


@dataclass(frozen=True)
class NFgsm(Vanilla):
    """Independent members, each trained on one FGSM step from a noisy image."""

    citation: ClassVar[str] = """@inproceedings{dejorge2022noise,
  author = {de Jorge, Pau and Bibi, Adel and Volpi, Riccardo and Sanyal, Amartya and
    Torr, Philip H. S. and Rogez, Gr{\\'e}gory and Dokania, Puneet K.},
  title = {Make Some Noise: Reliable and Efficient Single-Step Adversarial Training},
  booktitle = {Advances in Neural Information Processing Systems},
  year = {2022}}"""
    budget_setting: ClassVar[str] = "eps"

    eps: Share = 8 / 255
    """The size of the sign step."""
    noise: NonNegative = 2.0
    """The bound of the uniform noise, as a multiple of eps."""
    fade_in: Share = 0.0
    """The share of training over which eps grows from 0."""

    def tradeoff(self) -> Tradeoff:
        return Tradeoff.around("eps", self.eps)

    def loss(self, members: Sequence[nn.Module], batch: Batch) -> Tensor:
        (member,) = members
        eps = self.eps * batch.faded_in(self.fade_in)
        noisy = jitter(batch.x, self.noise * eps).clamp_(0, 1).requires_grad_()
        (gradient,) = torch.autograd.grad(F.cross_entropy(member(noisy), batch.y), noisy)
        # The method's point is that this is not projected back into the ball.
        adversarial = (noisy.detach() + eps * gradient.sign()).clamp_(0, 1)
        return F.cross_entropy(member(adversarial), batch.y)
