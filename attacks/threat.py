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
_BISECTIONS = 18
_CIFAR_VALUES = 3 * 32 * 32
_MOST_BELOW_USUAL = 50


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
    def direction(self, gradient: Tensor, x: Tensor) -> Tensor:
        """The step for a length of one that follows the gradient best."""

    @abstractmethod
    def draw(self, keys: Tensor, x: Tensor) -> Tensor:
        """A random step for a length of one. In L∞ and L2 it is uniform in the unit ball."""

    def step(self, images: Tensor, gradient: Tensor, length: float | Tensor, x: Tensor) -> Tensor:
        return self.project(images + length * self.direction(gradient, x), x)

    def start(self, keys: Tensor, x: Tensor) -> Tensor:
        return self.project(x + self.eps * self.draw(keys, x), x)

    @classmethod
    def size(cls, changes: Tensor) -> Tensor:
        sizes: Tensor = torch.linalg.vector_norm(changes.flatten(1), cls.order, dim=1)
        return sizes

    @classmethod
    def usual(cls, values: int) -> float | None:
        """The usual budget for images of this many values, unless it depends on the dataset."""
        return None

    @classmethod
    def diameter(cls, values: int) -> float:
        """The distance between a black and a white image of this many values."""
        return float(values ** (1 / cls.order))

    def refuse_if_senseless(self, values: int) -> None:  # noqa: B027
        """Raise a ValueError if the budget was surely meant for another norm."""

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

    def direction(self, gradient: Tensor, x: Tensor) -> Tensor:
        return gradient.sign()

    def draw(self, keys: Tensor, x: Tensor) -> Tensor:
        return 2 * streams.uniform(keys, x.shape[1:]) - 1


class L2(Threat):
    name, order = "l2", 2

    def project(self, candidate: Tensor, x: Tensor) -> Tensor:
        change = candidate.clamp(0, 1) - x
        length = per_image(self.size(change)).clamp(min=TINY)
        return (x + change * (self.eps / length).clamp(max=1)).clamp_(0, 1)

    def direction(self, gradient: Tensor, x: Tensor) -> Tensor:
        return unit_length(gradient)

    def draw(self, keys: Tensor, x: Tensor) -> Tensor:
        # A point on a sphere with two more dimensions projects to a uniform one in the ball.
        sphere = unit_length(streams.normal(keys, (1, 1, x[0].numel() + 2)))
        return sphere[..., 2:].reshape(x.shape)


class _Sparse(Threat):
    """A threat whose projection picks the few values that change, so its steps can be dense."""

    usual_on_cifar: ClassVar[float]

    def direction(self, gradient: Tensor, x: Tensor) -> Tensor:
        """No value can move by more than one, however large the budget."""
        usable = rescaled(gradient * (torch.where(gradient > 0, 1 - x, x) > 0))
        return 2 * usable / (torch.ones_like(x[:, :1, :1, :1]) * self.eps).clamp(min=1)

    def draw(self, keys: Tensor, x: Tensor) -> Tensor:
        return self.direction(streams.normal(keys, x.shape[1:]), x) / 2

    @classmethod
    def usual(cls, values: int) -> float:
        """The field's budget for CIFAR-10, scaled with the side of the image."""
        return float(f"{cls.usual_on_cifar * math.sqrt(values / _CIFAR_VALUES):.2g}")

    def refuse_if_senseless(self, values: int) -> None:
        if self.eps < self.usual(values) / _MOST_BELOW_USUAL:
            raise ValueError(self._senseless("is for the whole image, not for each value", values))
        if self.eps >= self.diameter(values):
            raise ValueError(self._senseless("this large would allow any image at all", values))

    def _senseless(self, reason: str, values: int) -> str:
        usual = f"The usual one for these images is {self.usual(values):g}."
        return (
            f"--eps {self.eps:g} makes no sense: a budget in {self.name.upper()} {reason}. {usual}"
        )


class L1(_Sparse):
    name, order, usual_on_cifar = "l1", 1, 12

    def project(self, candidate: Tensor, x: Tensor) -> Tensor:
        """Onto the ball and the box together: every change shrinks by the least amount needed."""
        change = candidate - x
        wanted, room = change.abs(), torch.where(change > 0, 1 - x, x)

        def kept(shrinkage: Tensor) -> Tensor:
            return (wanted - shrinkage).clamp_(min=0).clamp_(max=room)

        high = wanted.amax(IMAGE_AXES, keepdim=True)
        low = torch.zeros_like(high)
        high = high.where(kept(low).sum(IMAGE_AXES, keepdim=True) > self.eps, low)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            over = kept(middle).sum(IMAGE_AXES, keepdim=True) > self.eps
            low, high = middle.where(over, low), high.where(over, middle)
        return (x + change.sign() * kept(high)).clamp_(0, 1)


class L0(_Sparse):
    """It counts values, so a pixel of which all three colours change counts three times."""

    name, order, usual_on_cifar = "l0", 0, 24

    def project(self, candidate: Tensor, x: Tensor) -> Tensor:
        images = candidate.clamp(0, 1)
        return self._keep(images, x, (images - x).abs())

    def step(self, images: Tensor, gradient: Tensor, length: float | Tensor, x: Tensor) -> Tensor:
        """The size of a change costs nothing, so those are kept that raise the loss most."""
        images = (images + length / (self.eps + TINY) * gradient.sign()).clamp(0, 1)
        return self._keep(images, x, rescaled(gradient) * (images - x))

    def _keep(self, images: Tensor, x: Tensor, worth: Tensor) -> Tensor:
        ranks = worth.flatten(1).argsort(descending=True).argsort().view(x.shape)
        return images.where(ranks + 1 <= self.eps, x)

    @classmethod
    def diameter(cls, values: int) -> float:
        return values

    @classmethod
    def usual(cls, values: int) -> float:
        return max(2, round(super().usual(values)))

    def refuse_if_senseless(self, values: int) -> None:
        if self.eps != round(float(self.eps)):
            raise ValueError(self._senseless("counts changed values, so it is whole", values))
        super().refuse_if_senseless(values)


def unit_length(gradient: Tensor) -> Tensor:
    gradient = rescaled(gradient)
    return gradient / per_image(L2.size(gradient)).clamp(min=TINY)


THREATS: dict[Norm, type[Threat]] = {threat.name: threat for threat in (Linf, L2, L1, L0)}
