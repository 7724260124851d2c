"""A random stream for each image, drawn on its device.

A draw is a hash (SplitMix64) of the image's key and a counter. It therefore does not depend on
the image's batch, on the device, or on what was drawn before.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1))


def keys_of(seeds: Sequence[int], device: torch.device) -> Tensor:
    return substream(torch.tensor([seed % 2**63 for seed in seeds], device=device).long(), 0)


def substream(keys: Tensor, number: int | Tensor) -> Tensor:
    """The keys of independent streams, as for one run or one step."""
    state = keys + (number + torch.ones_like(keys)) * _INCREMENT
    for shift, factor in _ROUNDS:  # The mask undoes the sign extension of int64.
        state.bitwise_xor_((state >> shift).bitwise_and_(2 ** (64 - shift) - 1)).mul_(factor)
    return state


def uniform(keys: Tensor, shape: Sequence[int]) -> Tensor:
    """An array of this shape for each key, strictly between 0 and 1."""
    halves = _words(keys, math.prod(shape), 32).view(torch.int32)[:, : math.prod(shape)]
    return ((halves >> 9) + 0.5).mul_(2**-23).add_(0.5).view(-1, *shape)


def normal(keys: Tensor, shape: Sequence[int]) -> Tensor:
    return torch.special.ndtri(uniform(keys, shape))  # type: ignore[no-any-return]


def signs(keys: Tensor, shape: Sequence[int]) -> Tensor:
    """An array of ±1 for each key. Every bit of a hash gives one entry."""
    numbers = torch.arange(256, device=keys.device)
    table = 2.0 * ((numbers[:, None] >> numbers[:8]) & 1) - 1
    entries = F.embedding(_words(keys, math.prod(shape), 1).view(torch.uint8).int(), table)
    return entries.flatten(1)[:, : math.prod(shape)].reshape(-1, *shape)


def _words(keys: Tensor, count: int, bits: int) -> Tensor:
    return substream(keys[:, None], torch.arange(-(-count * bits // 64), device=keys.device))
