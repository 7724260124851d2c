"""An ensemble as attacks see it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from attacks.combiners import Combined, Combiner


class Target(Combined):
    """Frozen members in eval mode. Calling it gives differentiable N×k logits.

    Args:
        members: Modules from images to logits. A single model is an ensemble of one.
        rule: A `Combiner`, or the name of a built-in one.
        classes: The number of classes, k.
        draws: For a randomised model, the passes over which each member's logits, and so its
            gradients, are averaged.
    """

    def __init__(
        self, members: Sequence[nn.Module], rule: str | Combiner, classes: int, draws: int = 1
    ) -> None:
        super().__init__(members, rule)
        self.classes = classes
        self.draws = draws
        self.passes = 0
        """How many images have gone through all the members, with or without a gradient."""
        self.eval().requires_grad_(False)

    @property
    def randomised(self) -> bool:
        """Whether one wrong answer may be luck."""
        return self.draws > 1 or self.combiner.random

    def member_logits(self, x: Tensor, draws: int | None = None) -> Tensor:
        """M×N×k logits of the images `x`, averaged over `draws` passes or the model's own."""
        draws = draws or self.draws
        self.passes += draws * len(x)
        logits = torch.stack([_mean_logits(member, x, draws) for member in self.members])
        if x.requires_grad and torch.is_grad_enabled() and not logits.requires_grad:
            # A model that detaches its input has a zero gradient, which the probe reports.
            return logits + 0 * x.sum()
        return logits

    def forward(self, x: Tensor) -> Tensor:
        return self.combiner.stand_in(self.member_logits(x))

    @torch.no_grad()
    def decide(self, x: Tensor) -> Tensor:
        """The classes that the real decision rule picks for the images `x`."""
        scores: Tensor = self.combiner(self.member_logits(x))
        return scores.argmax(-1)


def _mean_logits(member: nn.Module, x: Tensor, draws: int) -> Tensor:
    logits: Tensor = member(x)
    if draws == 1:
        return logits
    return torch.stack([logits, *(member(x) for _ in range(draws - 1))]).mean(0)
