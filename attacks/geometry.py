"""Directions, projections and random starts in the L∞ and L2 balls."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from attacks.contract import Norm

IMAGE_AXES = (1, 2, 3)
_TINY = torch.finfo(torch.float32).tiny


def lengths(images: Tensor) -> Tensor:
    """Each image's L2 norm, shaped to broadcast over it."""
    norms: Tensor = torch.linalg.vector_norm(images, dim=IMAGE_AXES, keepdim=True)
    return norms


def norms(changes: Tensor, norm: Norm) -> Tensor:
    """The size of each image's change."""
    flat = changes.flatten(1)
    sizes: Tensor = flat.abs().amax(1) if norm == "linf" else flat.norm(dim=1)
    return sizes


def rescaled(gradient: Tensor) -> Tensor:
    """The same directions with a largest entry near one, so that their norms cannot underflow."""
    return gradient / gradient.abs().amax(IMAGE_AXES, keepdim=True).clamp(min=_TINY)


def steepest(gradient: Tensor, norm: Norm) -> Tensor:
    """The step of unit norm that raises a linear function most."""
    if norm == "linf":
        return gradient.sign()
    gradient = rescaled(gradient)
    return gradient / lengths(gradient).clamp(min=_TINY)


def clip_to_box(candidate: Tensor, x: Tensor, eps: float | Tensor) -> Tensor:
    """The image nearest to `candidate` in [0, 1] and within L∞ distance `eps` of `x`."""
    return torch.clamp(candidate, x - eps, x + eps).clamp_(0, 1)


def project(candidate: Tensor, x: Tensor, eps: float | Tensor, norm: Norm) -> Tensor:
    """Bring `candidate` within `eps` of `x` and into [0, 1]."""
    if norm == "linf":
        return clip_to_box(candidate, x, eps)
    change = candidate.clamp(0, 1) - x
    return (x + change * (eps / lengths(change).clamp(min=_TINY)).clamp(max=1)).clamp_(0, 1)


class RandomStreams:
    """A random stream for each image, so that its draws depend on its own seed alone."""

    def __init__(self, seeds: Sequence[int]) -> None:
        self._streams = [np.random.default_rng(seed) for seed in seeds]

    def uniform(self, rows: Tensor, shape: Sequence[int]) -> Tensor:
        """An array of this shape in [0, 1) for each of the images at `rows`."""
        draws = [self._streams[row].random(shape, dtype=np.float32) for row in rows.tolist()]
        return torch.from_numpy(np.stack(draws)).to(rows.device)

    def start(self, rows: Tensor, x: Tensor, eps: float | Tensor, norm: Norm) -> Tensor:
        """A uniform point of the ball around each of `x`, the images at `rows`, kept in [0, 1]."""
        change = 2 * self.uniform(rows, x.shape[1:]) - 1
        if norm == "l2":
            gaussian = change.clamp(min=-1 + 1e-7).erfinv()
            radius = self.uniform(rows, (1, 1, 1)) ** (1 / math.prod(x.shape[1:]))
            change = radius * steepest(gaussian, norm)
        return project(x + eps * change, x, eps, norm)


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
    """Raise a scalar objective within the L∞ ball; momentum sums L1-normalised gradients.

    It never waits for the device, so that training can use it.
    """
    current = x if start is None else clip_to_box(start, x, eps)
    velocity = torch.zeros_like(x)
    for _ in range(steps):
        current = current.detach().requires_grad_()
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad(objective(current), current)
        if momentum:
            size = gradient.abs().sum((1, 2, 3), keepdim=True)
            velocity = momentum * velocity + gradient / size.clamp(min=torch.finfo(x.dtype).tiny)
            gradient = velocity
        current = clip_to_box(current.detach() + step_size * gradient.sign(), x, eps)
    return current.detach()


def jitter(x: Tensor, eps: float | Tensor) -> Tensor:
    """A uniform random start from the global generator."""
    return x + (2 * torch.rand_like(x) - 1) * eps
