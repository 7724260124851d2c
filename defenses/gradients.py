"""Members' gradients with respect to the image, which several losses are made of."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from defenses.batch_norm import ClosedFormBatchNorm
from defenses.inputs import Task

# Below this length a gradient has no direction worth training on.
SHORTEST_GRADIENT = 1e-8


def losses_and_gradients(
    members: Sequence[nn.Module], x: Tensor, y: Tensor
) -> tuple[Tensor, Tensor]:
    """Each member's mean cross-entropy (M), and each image's own gradient (M×N×D).

    The gradients can be differentiated again.
    """
    x = x if x.requires_grad else x.detach().requires_grad_()
    # Fused attention has no second derivative.
    with sdpa_kernel(SDPBackend.MATH), ClosedFormBatchNorm():
        sums = [F.cross_entropy(member(x), y, reduction="sum") for member in members]
    gradients = [torch.autograd.grad(total, x, create_graph=True)[0].flatten(1) for total in sums]
    return torch.stack(sums) / len(y), torch.stack(gradients)


def pairwise_cosines(gradients: Tensor) -> Tensor:
    """The cosine of every pair of members, for each image: N×M(M−1)/2."""
    lengths = (gradients.square().sum(-1, keepdim=True) + SHORTEST_GRADIENT**2).sqrt()
    directions = (gradients / lengths).transpose(0, 1)
    size = len(gradients)
    first, second = torch.triu_indices(size, size, offset=1, device=gradients.device)
    return (directions @ directions.mT)[:, first, second]


@contextmanager
def evaluating(*members: nn.Module) -> Iterator[None]:
    """Eval mode, so that a search for images leaves the batch-norm statistics alone."""
    modes = [member.training for member in members]
    try:
        for member in members:
            member.eval()
        yield
    finally:
        for member, mode in zip(members, modes, strict=True):
            member.train(mode)


def require_pairs(task: Task) -> None:
    if task.members < 2:
        raise ValueError("its loss compares members in pairs, so it needs at least 2")
