"""Carlini and Wagner's L2 attack with a fixed constant."""

import math
from dataclasses import dataclass

import torch

from attacks.contract import Attack, Problem, Proposal
from attacks.findings import NAN_GRADIENTS
from attacks.geometry import IMAGE_AXES
from attacks.margins import margin, safe_margin
from attacks.settings import Count, NonNegative, Positive, changed, lowered

_SHRINK = 1 - 1e-6  # keeps the inverse tanh of a black or white pixel finite


@dataclass(frozen=True)
class CarliniWagner(Attack):
    """Adam on distortion plus margin. It has no ε, so read its accuracy beside its distortion."""

    citation = """@inproceedings{carlini2017towards,
  title = {Towards Evaluating the Robustness of Neural Networks},
  author = {Carlini, Nicholas and Wagner, David},
  booktitle = {IEEE Symposium on Security and Privacy},
  year = {2017}
}"""
    norms = ("l2",)
    bounded = False
    batch_independent = True

    steps: Count = 100
    """Adam steps."""
    constant: Positive = 0.1
    """The weight of the margin against the squared distortion (the FDT paper's λ)."""
    confidence: NonNegative = 0.1
    """How far past the boundary the margin keeps pushing."""
    learning_rate: Positive = 0.01
    """Adam's learning rate."""

    @property
    def shortened(self) -> bool:
        return lowered(self, "steps", "constant", "confidence") or changed(self, "learning_rate")

    @torch.enable_grad()
    def run(self, problem: Problem) -> Proposal:
        model, x, y = problem.model, problem.x, problem.y
        free = ((2 * x - 1) * _SHRINK).atanh().requires_grad_()
        optimiser = torch.optim.Adam([free], lr=self.learning_rate)
        nearest, least = x.clone(), torch.full_like(y, math.inf, dtype=x.dtype)
        all_finite = x.new_ones((), dtype=torch.bool)
        for step in range(self.steps + 1):
            images = (free.tanh() + 1) / 2
            logits = model.member_logits(images)
            distortion = (images - x).square().sum(IMAGE_AXES)
            # The nearest of a randomised model's mistakes would be the luckiest, so keep the last.
            if not model.randomised:
                better = (safe_margin(logits, y, model.combiner) < 0) & (distortion < least)
                nearest = torch.where(better.view(-1, 1, 1, 1), images.detach(), nearest)
                least = torch.where(better, distortion.detach(), least)
            if step == self.steps:
                break
            lead = margin(model.combiner.deciding_scores(logits), y)
            loss = distortion + self.constant * (lead + self.confidence).clamp(min=0)
            (gradient,) = torch.autograd.grad(loss.sum(), free)
            all_finite &= gradient.sum().isfinite()
            free.grad = gradient.nan_to_num(0, 0, 0)
            optimiser.step()
        result = torch.where(least.isfinite().view(-1, 1, 1, 1), nearest, images.detach())
        return Proposal(result, findings=() if all_finite else (NAN_GRADIENTS,))
