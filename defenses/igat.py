"""iGAT: ADP+AT's loss + 5A + 10R, where A and R cover the x′ that the ensemble gets wrong."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from attacks.combiners import log_mean_softmax
from attacks.settings import Count, NonNegative
from defenses.adp import AdpAt

# Keeps R finite for a member that is sure of a wrong class.
MOST_CONFIDENCE = 0.99


@dataclass(frozen=True)
class Igat(AdpAt):
    """Interactive global adversarial training: members specialise in the ensemble's mistakes."""

    citation: ClassVar[str] = """@inproceedings{deng2023understanding,
  title = {Understanding and Improving Ensemble Adversarial Defense},
  author = {Deng, Yian and Mu, Tingting},
  booktitle = {Advances in Neural Information Processing Systems},
  year = {2023}}"""
    version: ClassVar[int] = 2

    steps: Count = 20
    """PGD steps, of eps/4 as published; fewer than ten steps are 2.5·eps/steps long."""
    assigned_weight: NonNegative = 5.0
    """The weight of A, the cross-entropy of one member that is drawn for each image."""
    confidence_weight: NonNegative = 10.0
    """The weight of R, which lowers each member's confidence in its likeliest wrong class."""

    def step_size(self, eps: float | Tensor) -> float | Tensor:
        # Fewer than ten of the published steps would search less far than `adp-at` does.
        return 2.5 * eps / min(self.steps, 10)

    def adversarial_loss(self, logits: Tensor, y: Tensor) -> Tensor:
        true_class = y[:, None] == torch.arange(logits.shape[-1], device=y.device)
        log_p = logits.log_softmax(-1)
        log_true = (log_p * true_class).sum(-1)
        drawn = log_true.sort(0).values.gather(0, draw_ranks(log_true)[None])[0]
        likeliest = log_p.exp().masked_fill(true_class, 0).amax(-1).clamp(max=MOST_CONFIDENCE)
        confidence = -torch.log1p(-likeliest).sum(0)
        fooled = log_mean_softmax(logits).argmax(-1) != y
        each = self.confidence_weight * confidence - self.assigned_weight * drawn
        return super().adversarial_loss(logits, y) + (each * fooled).mean()


def draw_ranks(scores: Tensor) -> Tensor:
    """For each column of M×N `scores`, a rank r from 0 with probability 2^r/(2^M − 1)."""
    size, u = len(scores), torch.rand_like(scores[0])
    return (size + torch.log2(u + (1 - u) * 2.0**-size)).clamp(0, size - 1).long()
