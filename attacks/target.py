"""An ensemble as attacks see it."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from attacks.combiners import Combined, Combiner, MeanLogits
from attacks.margins import is_right

DRAWS = 20


@dataclass(frozen=True)
class Answer:
    """The logits of D draws, M members, N images and k classes. A plain model has one draw."""

    real: Tensor
    """The logits that decide."""
    guide: Tensor
    """The logits that attacks follow."""
    rule: Combiner
    randomised: bool

    def right(self, y: Tensor) -> Tensor:
        """For each image, the share of the draws that are not wrong beyond doubt."""
        return is_right(self.real, y, self.rule).float().mean(0)

    def mean(self, of: Callable[[Tensor, Combiner], tuple[Tensor, Tensor]]) -> Sequence[Tensor]:
        """The mean of a loss and its score over the draws."""
        if len(self.guide) == 1:
            return of(self.guide[0], self.rule)
        pairs = [of(logits, self.rule) for logits in self.guide]
        return [torch.stack(each).mean(0) for each in zip(*pairs, strict=True)]


class Target(Combined):
    """Frozen members in eval mode. Calling it gives differentiable N×k logits.

    Args:
        members: Modules from images to logits. A single model is an ensemble of one.
        rule: A `Combiner`, or the name of a built-in one.
        classes: The number of classes, k.
        noisy: Whether the members are randomised. Their logits, and so their gradients, are
            then averaged over `draws` passes.
    """

    def __init__(
        self, members: Sequence[nn.Module], rule: str | Combiner, classes: int, noisy: bool = False
    ) -> None:
        super().__init__(members, rule)
        self.classes, self.noisy, self.draws = classes, noisy, DRAWS
        self.averages_losses = False
        """Whether attacks raise the mean of the draws' losses, and not that of their mean."""
        self._passes = [0]
        self.eval().requires_grad_(False)

    @property
    def passes(self) -> int:
        """How many images have gone through all the members, in it or in any view of it."""
        return self._passes[0]

    @property
    def randomised(self) -> bool:
        """Whether one wrong answer may be luck."""
        return self.noisy or self.combiner.random

    def view(self, **changes: Any) -> Self:
        """The same model with other attributes, such as another number of draws."""
        view = copy(self)
        view._modules = dict(self._modules)
        for name, value in changes.items():
            setattr(view, name, value)
        return view

    def answer(self, x: Tensor) -> Answer:
        real = guide = self._drawn_logits(x)
        rule = self.combiner
        if rule.random:  # The members and their combiner count as one randomised network.
            draws = real.expand(self.draws, -1, -1, -1)
            real = torch.stack([rule(logits) for logits in draws.detach()])[:, None]
            guide = torch.stack([rule.stand_in(logits) for logits in draws])[:, None]
            rule = MeanLogits()
        if len(guide) > 1 and not self.averages_losses:
            guide = guide.mean(0, keepdim=True)
        return Answer(real.detach(), guide, rule, self.randomised)

    def member_logits(self, x: Tensor) -> Tensor:
        """M×N×k logits of the images `x`."""
        return self._drawn_logits(x).mean(0)

    def forward(self, x: Tensor) -> Tensor:
        return self.combiner.stand_in(self.member_logits(x))

    @torch.no_grad()
    def decide(self, x: Tensor) -> Tensor:
        """The classes that the real decision rule picks for the images `x`."""
        scores: Tensor = self.combiner(self.member_logits(x))
        return scores.argmax(-1)

    def _drawn_logits(self, x: Tensor) -> Tensor:
        draws = self.draws if self.noisy else 1
        self._passes[0] += draws * len(x)
        logits = torch.stack([member(x) for _ in range(draws) for member in self.members])
        if x.requires_grad and torch.is_grad_enabled() and not logits.requires_grad:
            logits = logits + 0 * x.sum()  # A model that detaches its input has a zero gradient.
        return logits.unflatten(0, (draws, -1))
