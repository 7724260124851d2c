"""An ensemble as attacks see it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from attacks import rules


class Target(nn.Module):
    """Frozen members in eval mode. Calling it gives differentiable N×k logits.

    A single model is an ensemble of one. With `draws` above one, for a randomised model,
    each member's logits, and so its gradients, are averaged over that many passes.
    """

    def __init__(
        self, members: Sequence[nn.Module], rule: rules.Rule, classes: int, draws: int = 1
    ) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.rule: rules.Rule = rule
        self.classes = classes
        self.draws = draws
        self.eval().requires_grad_(False)

    def member_logits(self, x: Tensor) -> Tensor:
        """M×N×k logits."""
        logits = torch.stack([self._mean_logits(member, x) for member in self.members])
        if x.requires_grad and torch.is_grad_enabled() and not logits.requires_grad:
            # A model that detaches its input has a zero gradient, which the probe reports.
            return logits + 0 * x.sum()
        return logits

    def forward(self, x: Tensor) -> Tensor:
        return rules.soft_scores(self.member_logits(x), self.rule)

    def decide(self, x: Tensor) -> Tensor:
        """The classes that the real decision rule picks."""
        with torch.no_grad():
            return rules.scores(self.member_logits(x), self.rule).argmax(-1)

    def _mean_logits(self, member: nn.Module, x: Tensor) -> Tensor:
        logits: Tensor = member(x)
        if self.draws == 1:
            return logits
        return torch.stack([logits, *(member(x) for _ in range(self.draws - 1))]).mean(0)
