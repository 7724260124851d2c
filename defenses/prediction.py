"""A step in front of the members, and what attacks follow where it has no gradient."""

import torch
from torch import Tensor, nn

from attacks.stand_ins import with_gradient_of


class Preprocessor(nn.Module):
    """Changes the images before a member sees them, when the ensemble predicts.

    Write `forward`, by which every image is scored. If that has no useful gradient, as after
    rounding, write `stand_in` too: attacks then get the real values with the stand-in's
    gradient (BPDA). It runs in front of each member, so a random one draws for each.
    """

    def forward(self, x: Tensor) -> Tensor:
        """From N×C×H×W images `x` in [0, 1], those that a member is given."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(x).")

    def stand_in(self, x: Tensor) -> Tensor:
        """A differentiable likeness of `forward(x)`, whose gradient attacks follow.

        Unless it is overridden, it is used only where `forward` detaches its result.
        """
        return x


class Preprocessed(nn.Module):
    """A member behind a preprocessor."""

    def __init__(self, preprocessor: Preprocessor, member: nn.Module) -> None:
        super().__init__()
        self.preprocessor = preprocessor
        self.member = member

    def forward(self, x: Tensor) -> Tensor:
        logits: Tensor = self.member(self._prepared(x))
        return logits

    def _prepared(self, x: Tensor) -> Tensor:
        step, differentiated = self.preprocessor, x.requires_grad and torch.is_grad_enabled()
        own_stand_in = type(step).stand_in is not Preprocessor.stand_in
        # A copy, since the other members get the same images.
        real: Tensor = step(x.detach().clone() if own_stand_in else x.clone())
        if not differentiated or (real.grad_fn and not own_stand_in):
            return real
        return with_gradient_of(step.stand_in(x), real)
