"""Members, which normalise their own input, and the ensemble that combines them."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from attacks.combiners import Combined, Combiner
from bench.errors import InputError


class Normalizer(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean[:, None, None]) / self.std[:, None, None]


class Member(nn.Module):
    """A classifier of images in [0, 1]. Its state dict has the layout of DVERGE's files."""

    def __init__(self, model: nn.Module, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.normalizer = Normalizer(mean, std)
        self.model = model
        self.built_in = False
        """True if the network is one of ours, and so deterministic and safe to fuse."""
        self.channels_last = False

    def use_channels_last(self) -> None:
        """Switch to the faster layout for convolutions, which a plug-in may not accept."""
        self.channels_last = True
        self.to(memory_format=torch.channels_last)

    def forward(self, x: Tensor) -> Tensor:
        x = self.normalizer(x)
        if self.channels_last:
            # The round trip hands gradients back contiguous, for callers that `.view` them.
            x = x.flatten(1).view(x.shape).contiguous(memory_format=torch.channels_last)
        answer = self.model(x)
        logits: Tensor = getattr(answer, "logits", answer)
        if isinstance(logits, tuple):
            logits = logits[0]  # GoogLeNet and Inception add auxiliary outputs in training.
        return logits.float() if logits.dtype == torch.bfloat16 else logits


class Ensemble(Combined):
    """Members, and the way in which they reach one decision. Calling it gives N×k scores.

    Args:
        members: Modules from images in [0, 1] to logits.
        rule: "softmax" for the log of the mean softmax, "logits" for the mean logits, "vote" for
            the votes, or a `Combiner`.
    """

    def __init__(self, members: Sequence[nn.Module], rule: str | Combiner = "softmax") -> None:
        try:
            super().__init__(members, rule)
        except ValueError as error:
            raise InputError(str(error)) from None

    def forward(self, x: Tensor) -> Tensor:
        scores: Tensor = self.combiner(torch.stack([member(x) for member in self.members]))
        return scores


def make_leaky(network: nn.Module, slope: float) -> None:
    replace_activations(network, nn.ReLU, lambda relu: nn.LeakyReLU(slope, inplace=relu.inplace))


def replace_activations(network: nn.Module, kind: Any, make: Callable[[Any], nn.Module]) -> None:
    for parent in list(network.modules()):
        for name, child in parent._modules.items():  # `named_children` would skip a repeated one.
            if isinstance(child, kind):
                setattr(parent, name, make(child))
