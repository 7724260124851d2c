"""How heavy a network is, and a form of it that is quicker to attack and never scored."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import TypeGuard

import torch
from torch import Tensor, nn
from torch.fx.experimental.optimization import fuse
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from bench.models.ensemble import Member
from defenses.gradients import evaluating

# Up to this many entries, a matrix product is quicker than setting a convolution up.
LARGEST_MATRIX = 2**16


class SmallConvolution(nn.Module):
    """A frozen convolution that runs as one matrix product on tiny images, such as digits."""

    def __init__(self, convolution: nn.Conv2d) -> None:
        super().__init__()
        self.convolution = convolution
        self.dense: tuple[Tensor, Tensor] | None = None
        self.output_shape = torch.Size()

    def forward(self, x: Tensor) -> Tensor:
        if not self.output_shape:
            self._unroll(x)
        if self.dense is None:
            convolved: Tensor = self.convolution(x)
            return convolved
        return F.linear(x.flatten(1), *self.dense).view(len(x), *self.output_shape)

    @torch.no_grad()
    def _unroll(self, x: Tensor) -> None:
        layer, inputs = self.convolution, x.shape[1:].numel()
        bias = layer(x.new_zeros(1, *x.shape[1:]))[0]
        self.output_shape = bias.shape
        if inputs * bias.numel() <= LARGEST_MATRIX:
            impulses = torch.eye(inputs, device=x.device).view(inputs, *x.shape[1:])
            responses = F.conv2d(impulses, layer.weight, None, layer.stride, layer.padding)
            self.dense = responses.flatten(1).T.contiguous(), bias.flatten()


class MatrixChain(nn.Module):
    """A tuned member whose layers follow one another, run as bare matrix products if they all are.

    On tiny images, calling the modules and reshaping between them takes longer than the products.
    The results are the member's, bit for bit.
    """

    def __init__(self, member: Member) -> None:
        super().__init__()
        self.member = member
        self.steps: list[Callable[[Tensor], Tensor]] | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.steps is None:
            with torch.no_grad():
                self.member(x[:1])  # Unrolls the convolutions.
            self.steps = self._flat_steps(x[0].shape) or [self.member]
        for step in self.steps:
            x = step(x)
        return x

    def _flat_steps(self, shape: torch.Size) -> list[Callable[[Tensor], Tensor]] | None:
        normalizer = self.member.normalizer
        mean, std = (
            each[:, None, None].expand(shape).flatten()
            for each in (normalizer.mean, normalizer.std)
        )
        steps: list[Callable[[Tensor], Tensor]] = [
            partial(torch.flatten, start_dim=1),
            partial(torch.sub, other=mean),
            partial(torch.div, other=std),
        ]
        for layer in self.member.model.children():
            match layer:
                case SmallConvolution(dense=(weight, bias)) | nn.Linear(weight=weight, bias=bias):
                    steps.append(partial(F.linear, weight=weight, bias=bias))
                case nn.ReLU() | nn.LeakyReLU():
                    steps.append(layer.forward)
                case nn.Flatten():
                    pass
                case _:
                    return None
        return steps


def is_built_in(member: nn.Module) -> TypeGuard[Member]:
    return isinstance(member, Member) and member.built_in


def tuned_for_attacks(member: nn.Module) -> nn.Module:
    """Return a copy of a built-in network with batch norm folded away, and any other as it is."""
    if not is_built_in(member):
        return member
    tuned = deepcopy(member).eval()
    tuned.model = fuse(tuned.model, inplace=True)
    tuned.use_channels_last()
    for parent in list(tuned.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.Conv2d):
                setattr(parent, name, SmallConvolution(child))
    return MatrixChain(tuned) if isinstance(member.model, nn.Sequential) else tuned


def forward_operations(member: nn.Module, images: Tensor) -> int:
    """Count a forward pass's operations. Unlike a time, the count is the same on every machine."""
    with evaluating(member), torch.no_grad(), FlopCounterMode(display=False) as counter:
        member(images)
    return int(counter.get_total_flops())
