"""The threat: how far an attack may move an image, and in which norm."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from attacks import streams
from attacks.settings import Norm

IMAGE_AXES = (1, 2, 3)
TINY = torch.finfo(torch.float32).tiny
_ROUNDING = 1e-6


def per_image(values: Tensor) -> Tensor:
    """One value for each image, shaped to broadcast over it."""
    return values.view(-1, 1, 1, 1)


def rescaled(gradient: Tensor) -> Tensor:
    """The same directions with a largest entry near one, so that their norms cannot underflow."""
    return gradient / gradient.abs().amax(IMAGE_AXES, keepdim=True).clamp(min=TINY)


@dataclass(frozen=True)
class Threat(ABC):
    """The images in [0, 1] that lie within `eps` of the clean ones, which methods call `x`."""

    name: ClassVar[Norm]
    order: ClassVar[float]

    eps: float | Tensor
    """One budget for all images, or one for each."""

    @abstractmethod
    def project(self, candidate: Tensor, x: Tensor) -> Tensor:
        """Bring `candidate` within the budget and into [0, 1]."""

    @abstractmethod
    def direction(self, gradient: Tensor, images: Tensor, x: Tensor) -> Tensor:
        """The step of unit size from `images` that follows the gradient best."""

    @abstractmethod
    def draw(self, keys: Tensor, x: Tensor) -> Tensor:
        """A uniform point of the unit ball for each image."""

    def step(self, images: Tensor, gradient: Tensor, length: float | Tensor, x: Tensor) -> Tensor:
        return self.project(images + length * self.direction(gradient, images, x), x)

    def start(self, keys: Tensor, x: Tensor) -> Tensor:
        return self.project(x + self.eps * self.draw(keys, x), x)

    @classmethod
    def size(cls, changes: Tensor) -> Tensor:
        sizes: Tensor = torch.linalg.vector_norm(changes.flatten(1), cls.order, dim=1)
        return sizes

    @classmethod
    def diameter(cls, values: int) -> float:
        """The distance between a black and a white image of this many values."""
        return float(values ** (1 / cls.order))

    def check(self, images: Tensor, x: Tensor) -> None:
        """Raise a ValueError unless the threat allows these images."""
        if not ((images >= 0) & (images <= 1)).all():
            raise ValueError("proposed pixels that are NaN or outside [0, 1]")
        used = float(self.size(images - x).max())
        if used > self.eps + _ROUNDING * self.diameter(x[0].numel()):
            raise ValueError(f"moved an image by {used:.6g}, past its budget {self.eps:g}")


class Linf(Threat):
    name, order = "linf", math.inf

    def project(self, candidate: Tensor, x: Tensor) -> Tensor:
        return torch.clamp(candidate, x - self.eps, x + self.eps).clamp_(0, 1)

    def direction(self, gradient: Tensor, images: Tensor, x: Tensor) -> Tensor:
        return gradient.sign()

    def draw(self, keys: Tensor, x: Tensor) -> Tensor:
        return 2 * streams.uniform(keys, x.shape[1:]) - 1


class L2(Threat):
    name, order = "l2", 2

    def project(self, candidate: Tensor, x: Tensor) -> Tensor:
        change = candidate.clamp(0, 1) - x
        length = per_image(self.size(change)).clamp(min=TINY)
        return (x + change * (self.eps / length).clamp(max=1)).clamp_(0, 1)

    def direction(self, gradient: Tensor, images: Tensor, x: Tensor) -> Tensor:
        return unit_length(gradient)

    def draw(self, keys: Tensor, x: Tensor) -> Tensor:
        # A point on a sphere with two more dimensions projects to a uniform one in the ball.
        sphere = unit_length(streams.normal(keys, (1, 1, x[0].numel() + 2)))
        return sphere[..., 2:].reshape(x.shape)


def unit_length(gradient: Tensor) -> Tensor:
    gradient = rescaled(gradient)
    return gradient / per_image(L2.size(gradient)).clamp(min=TINY)


THREATS: dict[Norm, type[Threat]] = {threat.name: threat for threat in (Linf, L2)}
