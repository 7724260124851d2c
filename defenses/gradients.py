"""Members' gradients with respect to the image, which several losses are made of."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from attacks.combiners import log_mean_softmax
from attacks.step import jitter, sign_ascent
from defenses.batch_norm import ClosedFormBatchNorm
from defenses.inputs import Task

# Below this length a gradient has no direction worth training on.
SHORTEST_GRADIENT = 1e-8


def pgd(
    members: nn.Module | Sequence[nn.Module],
    x: Tensor,
    y: Tensor,
    *,
    eps: float | Tensor,
    steps: int = 10,
    step_size: float | Tensor | None = None,
    eval_mode: bool = True,
) -> Tensor:
    """Adversarial images to train on: L∞ PGD on the cross-entropy, from a random start.

    Args:
        members: One network from images to logits, or a list, whose mean softmax is attacked.
        x: N×C×H×W images in [0, 1].
        y: Their labels.
        eps: The L∞ budget.
        steps: The number of sign steps.
        step_size: The size of each; by default 2.5·eps/steps.
        eval_mode: Whether the search runs in eval mode, and so leaves batch norm's statistics
            alone. If False, the networks stay in the mode that they are in.
    """
    networks = list(members) if isinstance(members, Sequence | nn.ModuleList) else [members]

    def objective(near: Tensor) -> Tensor:
        logits = [network(near) for network in networks]
        scores = logits[0] if len(logits) == 1 else log_mean_softmax(torch.stack(logits))
        return F.cross_entropy(scores, y, reduction="sum")

    size = 2.5 * eps / steps if step_size is None else step_size
    with evaluating(*networks) if eval_mode else nullcontext():
        return sign_ascent(objective, x, eps=eps, step_size=size, steps=steps, start=jitter(x, eps))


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
    modes = {module: module.training for member in members for module in member.modules()}
    try:
        for member in members:
            member.eval()
        yield
    finally:
        for member in members:
            member.train(modes[member])
        for module, mode in modes.items():  # A plug-in may keep some layers in eval mode.
            module.training = mode


def require_pairs(task: Task) -> None:
    if task.members < 2:
        raise ValueError("its loss compares members in pairs, so it needs at least 2")
