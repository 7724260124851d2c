"""Counting the passes that an attack would make, on a member that costs almost nothing."""

from collections.abc import Callable, Sequence
from time import monotonic

import torch
from torch import Tensor, nn

from attacks.contract import Problem
from attacks.settings import Norm
from attacks.target import Target
from bench.measure.spec import EnsembleSpec

SECONDS_TO_COUNT = 120
FIRM, FRAIL = 0.25, 0.75
"""The grey levels of an image that no attack breaks, and of one that any change breaks."""


class CountingMember(nn.Module):
    """A member that costs almost nothing, and counts the images that pass through it."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self.logits = torch.linspace(5, 0, classes)
        self.passes = [0, 0]
        """The images that passed without a gradient, and with one."""
        self.deadline = monotonic() + SECONDS_TO_COUNT

    def forward(self, x: Tensor) -> Tensor:
        if monotonic() > self.deadline:
            raise TimeoutError("it does not give up on an image")
        self.passes[x.requires_grad and torch.is_grad_enabled()] += len(x)
        pixels = x.flatten(1)
        broken = (pixels.mean(1) > (FIRM + FRAIL) / 2) & (pixels != FRAIL).any(1)
        logits = torch.where(broken[:, None], self.logits.flip(0), self.logits)
        return logits * (1 + 0.01 * pixels.mean(1, keepdim=True))


def count_passes(
    attack: Callable[[Problem], object],
    spec: EnsembleSpec,
    eps: float,
    norm: Norm,
    held_out: Sequence[int] = (),
    *,
    survivors: bool = False,
) -> tuple[float, float]:
    """Count an image's passes, without a gradient and with, if half of the images stand."""
    member = CountingMember(spec.classes)
    levels = [FIRM] if survivors else [FIRM, FRAIL]
    x = torch.stack([torch.full(spec.facts.shape, level) for level in levels])
    y = torch.zeros(len(x), dtype=torch.int64)
    own, *others = (
        Target([member] * n, "softmax", spec.classes) for n in (spec.members, *held_out)
    )
    attack(Problem(own, x, y, eps, norm, range(len(x)), others))
    return member.passes[0] / 2, member.passes[1] / 2
