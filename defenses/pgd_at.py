"""Adversarial training of each member: what a practitioner would use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn
from torch.nn import functional as F

from attacks.citations import MADRY
from attacks.settings import Count, Share
from defenses.defense import Tradeoff
from defenses.gradients import pgd
from defenses.inputs import Batch
from defenses.vanilla import Vanilla


@dataclass(frozen=True)
class PgdAt(Vanilla):
    """Independent members, each trained on PGD images made against itself."""

    citation: ClassVar[str] = MADRY
    budget_setting: ClassVar[str] = "eps"

    eps: Share = 8 / 255
    """The L∞ budget in training."""
    steps: Count = 10
    """Sign steps of 2.5·eps/steps from a random start."""
    fade_in: Share = 0.0
    """The share of training over which the budget grows from 0."""

    def tradeoff(self) -> Tradeoff:
        return Tradeoff.around("eps", self.eps)

    def loss(self, members: Sequence[nn.Module], batch: Batch) -> Tensor:
        (member,) = members
        eps = self.eps * batch.faded_in(self.fade_in)
        adversarial = pgd(member, batch.x, batch.y, eps=eps, steps=self.steps)
        return F.cross_entropy(member(adversarial), batch.y)
