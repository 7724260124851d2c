"""Adversarial training of each member: what a practitioner would use."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor, nn
from torch.nn import functional as F

from attacks.geometry import jitter, sign_ascent
from attacks.gradient import MADRY
from attacks.settings import Count, Share
from defenses.gradients import evaluating
from defenses.inputs import Batch
from defenses.vanilla import Vanilla


@dataclass(frozen=True)
class PgdAt(Vanilla):
    """Independent members, each trained on PGD images made against itself."""

    citation: ClassVar[str] = MADRY

    eps: Share = 8 / 255
    """The L∞ budget in training."""
    steps: Count = 10
    """Sign steps of 2.5·eps/steps from a random start."""
    fade_in: Share = 0.0
    """The share of training over which the budget grows from 0."""

    def loss(self, members: Sequence[nn.Module], batch: Batch) -> Tensor:
        (member,) = members
        eps = self.eps * batch.faded_in(self.fade_in)
        with evaluating(member):
            adversarial = sign_ascent(
                lambda x: F.cross_entropy(member(x), batch.y, reduction="sum"),
                batch.x,
                eps=eps,
                step_size=2.5 * eps / self.steps,
                steps=self.steps,
                start=jitter(batch.x, eps),
            )
        return F.cross_entropy(member(adversarial), batch.y)
