"""TRADES: L = CE(z(x), y) + β·KL(p(x) ‖ p(x′)), where x′ makes that divergence largest."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from attacks.settings import Count, NonNegative, Share
from attacks.step import sign_ascent
from defenses.defense import Tradeoff
from defenses.gradients import evaluating
from defenses.inputs import Batch
from defenses.vanilla import Vanilla

# The divergence has no gradient at x itself.
START_NOISE = 0.001
# The length of all steps together, in budgets: the published 10 × 0.007 within 0.031.
REACH = 0.07 / 0.031


@dataclass(frozen=True)
class Trades(Vanilla):
    """Independent members, each accurate on clean images and steady around them."""

    citation: ClassVar[str] = """@inproceedings{zhang2019theoretically,
  title = {Theoretically Principled Trade-off between Robustness and Accuracy},
  author = {Zhang, Hongyang and Yu, Yaodong and Jiao, Jiantao and Xing, Eric P. and
    El Ghaoui, Laurent and Jordan, Michael I.},
  booktitle = {International Conference on Machine Learning},
  year = {2019}}"""
    budget_setting: ClassVar[str] = "eps"

    beta: NonNegative = 6.0
    """The weight of the divergence."""
    eps: Share = 0.031
    """The L∞ budget in training."""
    steps: Count = 10
    """Sign steps of 2.26·eps/steps up the divergence."""
    fade_in: Share = 0.0
    """The share of training over which the budget grows from 0."""

    def tradeoff(self) -> Tradeoff:
        return Tradeoff.around("beta", self.beta)

    def loss(self, members: Sequence[nn.Module], batch: Batch) -> Tensor:
        (member,) = members
        return self.loss_at(member, batch, self.least_steady(member, batch))

    def least_steady(self, member: nn.Module, batch: Batch) -> Tensor:
        """x′: the images near the batch's on which `member` departs most from its prediction."""
        eps = self.eps * batch.faded_in(self.fade_in)
        with evaluating(member):
            with torch.no_grad():
                clean = member(batch.x)
            return sign_ascent(
                lambda near: divergence(clean, member(near)),
                batch.x,
                eps=eps,
                step_size=REACH * eps / self.steps,
                steps=self.steps,
                start=batch.x + START_NOISE * torch.randn_like(batch.x),
            )

    def loss_at(self, member: nn.Module, batch: Batch, adversarial: Tensor) -> Tensor:
        """The loss of `member` on `batch`, once its x′ is known to be `adversarial`."""
        clean = member(batch.x)
        return F.cross_entropy(clean, batch.y) + self.beta * divergence(clean, member(adversarial))


def divergence(clean: Tensor, moved: Tensor) -> Tensor:
    """The mean KL(p ‖ q), from the logits of p and of q. Gradients reach both."""
    log_p, log_q = clean.log_softmax(-1), moved.log_softmax(-1)
    return F.kl_div(log_q, log_p, reduction="batchmean", log_target=True)
