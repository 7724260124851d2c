"""Signed-gradient steps in torch alone, with no host sync, so that training can use them."""

from collections.abc import Callable

import torch
from torch import Tensor


def clip_to_box(candidate: Tensor, x: Tensor, eps: float) -> Tensor:
    """The image nearest to `candidate` in [0, 1] and within L∞ distance `eps` of `x`."""
    return torch.clamp(candidate, x - eps, x + eps).clamp_(0, 1)


def sign_ascent(
    objective: Callable[[Tensor], Tensor],
    x: Tensor,
    *,
    eps: float,
    step_size: float,
    steps: int,
    momentum: float = 0.0,
    start: Tensor | None = None,
) -> Tensor:
    """Raise a scalar objective within the L∞ ball; momentum sums L1-normalised gradients."""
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


def jitter(x: Tensor, eps: float) -> Tensor:
    """A uniform random start from the global generator."""
    return x + torch.empty_like(x).uniform_(-eps, eps)
