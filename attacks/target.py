"""An ensemble as attacks see it."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn

from attacks.combiners import Combined, Combiner, MeanLogits
from attacks.margins import is_right
from attacks.rewiring import Rewiring
from attacks.stand_ins import Guide, own

DRAWS = 20


@dataclass(frozen=True)
class Answer:
    """The logits of D draws, M members, N images and k classes. A plain model has one draw."""

    real: Tensor
    """The logits that decide."""
    guide: Tensor
    """The logits that attacks follow."""
    real_rule: Combiner
    rule: Combiner
    """The rule for `guide`, which may have other members than `real`."""
    chances: Tensor
    """The probability of each draw."""
    randomised: bool

    def right(self, y: Tensor) -> Tensor:
        """For each image, the chance of a draw that is not wrong beyond doubt."""
        return self.chances @ is_right(self.real, y, self.real_rule).float()

    def mean(self, of: Callable[[Tensor, Combiner], tuple[Tensor, Tensor]]) -> Sequence[Tensor]:
        """The mean of a loss and its score over the draws."""
        if len(self.guide) == 1:
            return of(self.guide[0], self.rule)
        pairs = [of(logits, self.rule) for logits in self.guide]
        return [self.chances @ torch.stack(each) for each in zip(*pairs, strict=True)]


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
        self.combiner_draws: int | None = None
        """For a random combiner, if they differ from `draws`."""
        self.built_in = False
        """Whether the members are our own networks, which mask no gradient."""
        self.guide_rule: Combiner | None = None
        self._guides: Sequence[Guide] = ()
        self.sample: Tensor | None = None
        """A few images on which its members are examined, whichever images are attacked."""
        self.rewirings: list[Rewiring] = []
        """The members' repairs, once an attack has looked for them. Views share the list."""
        self._passes = [0]
        self.eval().requires_grad_(False)

    @property
    def passes(self) -> int:
        """How many images have gone through all the members, in it or in any view of it."""
        return self._passes[0]

    @property
    def guides(self) -> Sequence[Guide]:
        """For each member, its logits with those that attacks follow."""
        return self._guides or [own(member) for member in self.members]

    @guides.setter
    def guides(self, guides: Sequence[Guide]) -> None:
        self._guides = guides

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
        real, guide = self._drawn_logits(x)
        real_rule, rule, chances = self.combiner, self.guide_rule or self.combiner, None
        if rule.random:  # The members and their combiner count as one randomised network.
            if (chances := rule.member_chances()) is not None:
                chances = chances.to(x).repeat(len(real)) / len(real)
                real, guide = real.flatten(0, 1), guide.flatten(0, 1)
            else:
                draws = [at % len(real) for at in range(self.combiner_draws or self.draws)]
                real = torch.stack([rule(real[at]) for at in draws])
                guide = torch.stack([rule.stand_in(guide[at]) for at in draws])
            real, guide, real_rule = real[:, None], guide[:, None], (rule := MeanLogits())
        chances = x.new_full((len(real),), 1 / len(real)) if chances is None else chances
        if len(guide) > 1 and not self.averages_losses:
            guide = torch.einsum("d,dmnk->mnk", chances, guide)[None]
        return Answer(real, guide, real_rule, rule, chances, self.randomised)

    def member_logits(self, x: Tensor) -> Tensor:
        """M×N×k logits of the images `x`."""
        _, logits = self._drawn_logits(x)
        return logits.mean(0) if self.noisy else logits[0]

    def forward(self, x: Tensor) -> Tensor:
        return self.combiner.stand_in(self.member_logits(x))

    @torch.no_grad()
    def decide(self, x: Tensor) -> Tensor:
        """The classes that the real decision rule picks for the images `x`."""
        scores: Tensor = self.combiner(self.member_logits(x))
        return scores.argmax(-1)

    def _drawn_logits(self, x: Tensor) -> tuple[Tensor, Tensor]:
        draws = self.draws if self.noisy else 1
        self._passes[0] += draws * len(x)
        reals, guides = zip(*(guide(x) for _ in range(draws) for guide in self.guides), strict=True)
        logits = torch.cat(guides).unflatten(0, (draws, -1))
        real = torch.stack(reals).unflatten(0, (draws, -1)) if self._guides else logits
        if x.requires_grad and torch.is_grad_enabled() and not logits.requires_grad:
            logits = logits + 0 * x.sum()  # A model that detaches its input has a zero gradient.
        return real.detach(), logits
