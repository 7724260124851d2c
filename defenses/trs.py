"""TRS: L = Σ CE_m + λ_a·mean_{a<b} |cos(g_a, g_b)| + λ_b·S."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, ClassVar

import torch
from annotated_types import Ge
from torch import Tensor, nn

from attacks.settings import NonNegative, Share
from attacks.step import jitter, sign_ascent
from defenses.batch_norm import FixedBatchNorm
from defenses.defense import Defense, Tradeoff
from defenses.gradients import evaluating, losses_and_gradients, pairwise_cosines, require_pairs
from defenses.inputs import Batch, Task

# The published λ_b weighs gradients of the mean loss of 128 images, whatever our batch is.
SMOOTHNESS_SCALE = 2 / 128**2


@dataclass(frozen=True)
class Trs(Defense):
    """Transferability-reduced smooth ensemble: orthogonal and small input gradients."""

    citation: ClassVar[str] = """@inproceedings{yang2021trs,
  title = {{TRS}: Transferability Reduced Ensemble via Promoting Gradient Diversity and
    Model Smoothness},
  author = {Yang, Zhuolin and Li, Linyi and Xu, Xiaojun and Zuo, Shiliang and Chen, Qian and
    Zhou, Pan and Rubinstein, Benjamin and Zhang, Ce and Li, Bo},
  booktitle = {Advances in Neural Information Processing Systems},
  year = {2021}}"""
    joint: ClassVar[bool] = True

    lambda_a: NonNegative = 40.0
    """The weight of the gradients' similarity."""
    lambda_b: NonNegative = 2.5
    """The weight of their size, S."""
    delta_start: Share = 0.01
    """The radius in which S is raised, at the start of training."""
    delta_end: Share = 0.03
    """The same radius at the end of training."""
    steps: Annotated[int, Ge(0)] = 6
    """Sign steps of δ/3 that raise S."""

    def tradeoff(self) -> Tradeoff:
        return Tradeoff.around("lambda_b", self.lambda_b)

    def check(self, task: Task) -> None:
        require_pairs(task)

    def loss(self, members: Sequence[nn.Module], batch: Batch) -> Tensor:
        half = len(batch.y) // 2
        rough = self.roughest(members, batch.x[half:], batch.y[half:], batch.progress)
        losses, gradients = losses_and_gradients(members, batch.x, batch.y)
        _, rough_gradients = losses_and_gradients(members, rough, batch.y[half:])
        similarity = pairwise_cosines(gradients).abs().mean()
        size = mean_square(torch.cat([gradients[:, :half], rough_gradients], dim=1))
        return losses.sum() + self.lambda_a * similarity + self.lambda_b * SMOOTHNESS_SCALE * size

    def roughest(
        self, members: Sequence[nn.Module], x: Tensor, y: Tensor, progress: float | Tensor
    ) -> Tensor:
        """The images near `x` at which the members' gradients are largest."""
        delta = self.delta_start + (self.delta_end - self.delta_start) * progress
        with evaluating(*members), FixedBatchNorm():
            return sign_ascent(
                lambda near: mean_square(losses_and_gradients(members, near, y)[1]),
                x,
                eps=delta,
                step_size=delta / 3,
                steps=self.steps,
                start=jitter(x, delta),
            )


def mean_square(gradients: Tensor) -> Tensor:
    return gradients.square().sum(-1).mean()
