"""ADP: L = Σ CE_m − α·H(mean p_m) − β·log det(QQᵀ + 10⁻⁶ I), and ADP with adversarial training."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from attacks.combiners import log_mean_softmax
from attacks.settings import Count, NonNegative, Share
from defenses.defense import Defense, Tradeoff
from defenses.gradients import pgd, require_pairs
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

    def tradeoff(self) -> Tradeoff:
        return Tradeoff.around("alpha", self.alpha)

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


@dataclass(frozen=True)
class AdpAt(Adp):
    """ADP, plus every member's cross-entropy on PGD images made against the ensemble."""

    budget_setting: ClassVar[str] = "eps"

    eps: Share = 8 / 255
    """The L∞ budget of the PGD."""
    steps: Count = 10
    """PGD steps, of 2.5·eps/steps, from a random start."""
    fade_in: Share = 0.0
    """The share of training over which that budget grows from 0."""

    def tradeoff(self) -> Tradeoff:
        return Tradeoff.around("eps", self.eps)

    def loss(self, members: Sequence[nn.Module], batch: Batch) -> Tensor:
        eps = self.eps * batch.faded_in(self.fade_in)
        adversarial = pgd(
            members,
            batch.x,
            batch.y,
            eps=eps,
            steps=self.steps,
            step_size=self.step_size(eps),
            eval_mode=False,
        )
        clean = super().loss(members, batch)
        logits = torch.stack([member(adversarial) for member in members])
        return clean + self.adversarial_loss(logits, batch.y)

    def step_size(self, eps: float | Tensor) -> float | Tensor:
        return 2.5 * eps / self.steps

    def adversarial_loss(self, logits: Tensor, y: Tensor) -> Tensor:
        """The loss on the PGD images, from the members' M×N×k `logits` and the labels `y`."""
        return torch.stack([F.cross_entropy(z, y) for z in logits]).sum()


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
