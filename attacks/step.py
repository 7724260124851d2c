"""The rules by which every attack, and every defense's inner search, moves its images.

A step has fixed shapes and reads nothing back from the device.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from attacks.threat import IMAGE_AXES, TINY, Linf, Threat

Memory = tuple[Tensor, ...]
"""The tensors that a rule keeps between steps, each shaped as the images."""

_APGD_MOMENTUM = 0.25
_ADAM_DECAYS = (0.9, 0.999)


class Position(NamedTuple):
    """Where a search stands, after `step` steps from the clean images `x`."""

    images: Tensor
    memory: Memory
    step: Tensor
    """One count for all images, or one for each."""
    threat: Threat
    x: Tensor


class Schedule(ABC):
    """An update rule with its step lengths."""

    def begin(self, images: Tensor) -> Memory:
        return ()

    @abstractmethod
    def move(self, at: Position, gradient: Tensor) -> tuple[Tensor, Memory]:
        """The next images up the gradient, and the next memory."""


@dataclass(frozen=True)
class Constant(Schedule):
    """Steps of one length. With a `decay`, they follow a sum of L1-normalised gradients."""

    length: float | Tensor
    decay: float = 0.0

    def begin(self, images: Tensor) -> Memory:
        return (torch.zeros_like(images),) if self.decay else ()

    def move(self, at: Position, gradient: Tensor) -> tuple[Tensor, Memory]:
        if self.decay:
            size = gradient.abs().sum(IMAGE_AXES, keepdim=True).clamp(min=TINY)
            gradient = self.decay * at.memory[0] + gradient / size
        images = at.threat.step(at.images, gradient, self.length, at.x)
        return images, (gradient,) if self.decay else ()


@dataclass(frozen=True)
class Cosine(Schedule):
    """APGD's step with momentum, whose length falls on a cosine from `first` times ε to zero."""

    steps: int
    first: float = 2.0

    def begin(self, images: Tensor) -> Memory:
        return (images.clone(),)

    def share(self, step: Tensor) -> Tensor:
        return (1 + (step * (math.pi / self.steps)).cos()) / 2

    def move(self, at: Position, gradient: Tensor) -> tuple[Tensor, Memory]:
        images, (previous,), step, threat, x = at
        ahead = threat.step(images, gradient, self.first * threat.eps * self.share(step), x)
        coasting = 2 * images - previous
        return threat.project(ahead.lerp(coasting, _APGD_MOMENTUM * (step > 0)), x), (images,)


@dataclass(frozen=True)
class Adam(Schedule):
    rate: float

    def begin(self, images: Tensor) -> Memory:
        return torch.zeros_like(images), torch.zeros_like(images)

    def change(self, at: Position, gradient: Tensor) -> tuple[Tensor, Memory]:
        (slow, slower), memory, step = _ADAM_DECAYS, at.memory, at.step
        mean, square = gradient.lerp(memory[0], slow), gradient.square().lerp(memory[1], slower)
        spread = (square / (1 - slower ** (step + 1))).sqrt() + 1e-8
        return self.rate / (1 - slow ** (step + 1)) * mean / spread, (mean, square)

    def move(self, at: Position, gradient: Tensor) -> tuple[Tensor, Memory]:
        change, memory = self.change(at, gradient)
        return at.threat.project(at.images + change, at.x), memory


def ascend(
    objective: Callable[[Tensor], Tensor],
    x: Tensor,
    threat: Threat,
    schedule: Schedule,
    steps: int,
    start: Tensor | None = None,
) -> Tensor:
    """Raise a scalar objective of the images for all the steps, whether they break or not."""
    images = (x if start is None else threat.project(start, x)).detach()
    memory = schedule.begin(images)
    for step in torch.arange(steps, device=x.device):
        with torch.enable_grad():
            leaf = images.detach().requires_grad_()
            (gradient,) = torch.autograd.grad(objective(leaf), leaf)
        at = Position(images, memory, step, threat, x)
        images, memory = schedule.move(at, gradient.nan_to_num(0, 0, 0))
    return images.detach()


def sign_ascent(
    objective: Callable[[Tensor], Tensor],
    x: Tensor,
    *,
    eps: float | Tensor,
    step_size: float | Tensor,
    steps: int,
    momentum: float = 0.0,
    start: Tensor | None = None,
) -> Tensor:
    """`ascend` in L∞ by steps of one length, as the defenses search."""
    return ascend(objective, x, Linf(eps), Constant(step_size, momentum), steps, start)


def jitter(x: Tensor, eps: float | Tensor) -> Tensor:
    """A uniform random start from the global generator."""
    return x + (2 * torch.rand_like(x) - 1) * eps
