"""ADP: L = Σ CE_m − α·H(mean p_m) − β·log det(QQᵀ + 10⁻⁶ I)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from attacks.combiners import log_mean_softmax
from attacks.settings import NonNegative
from defenses.defense import Defense
from defenses.gradients import require_pairs
from defenses.inputs import Batch, Task

RIDGE = 1e-6


@dataclass(frozen=True)
class Adp(Defense):
    """Adaptive diversity promotion: members disagree about the wrong classes."""

    citation: ClassVar[str] = """@inproceedings{pang2019improving,
  title = {Improving Adversarial Robustness via Promoting Ensemble Diversity},
  author = {Pang, Tianyu and Xu, Kun and Du, Chao and Chen, Ning and Zhu, Jun},
  booktitle = {International Conference on Machine Learning},
  year = {2019}}"""
    joint: ClassVar[bool] = True

    alpha: NonNegative = 2.0
    """The weight of the ensemble's entropy."""
    beta: NonNegative = 0.5
    """The weight of the log-determinant."""

    def check(self, task: Task) -> None:
        require_pairs(task)
        if task.members > task.classes - 1:
            raise ValueError(
                f"{task.classes} classes leave room for only {task.classes - 1} independent "
                f"predictions of the wrong classes, so with {task.members} members its "
                "determinant is always zero"
            )

    def loss(self, members: Sequence[nn.Module], batch: Batch) -> Tensor:
        logits = torch.stack([member(batch.x) for member in members])
        cross_entropy = torch.stack([F.cross_entropy(z, batch.y) for z in logits]).sum()
        log_mean = log_mean_softmax(logits)
        entropy = -(log_mean.exp() * log_mean).sum(-1).mean()
        return cross_entropy - self.alpha * entropy - self.beta * log_diversity(logits, batch.y)


def log_diversity(logits: Tensor, y: Tensor) -> Tensor:
    size, _, classes = logits.shape
    true_class = y[:, None] == torch.arange(classes, device=y.device)
    # A softmax over the other logits stays well scaled however confident the member is.
    wrong = logits.masked_fill(true_class, -torch.inf).softmax(-1)
    # In float32 the ridge drowns in rounding error when many members agree.
    q = F.normalize(wrong.double(), dim=-1).transpose(0, 1)
    gram = q @ q.mT + RIDGE * torch.eye(size, dtype=q.dtype, device=q.device)
    log_determinant: Tensor = torch.linalg.slogdet(gram).logabsdet
    return log_determinant.mean().to(logits.dtype)
