"""Batches drawn from uint8 images on the device, and cropped and flipped in bulk."""

from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from defenses.recipe import Recipe

ALWAYS_FITS_BYTES = 2**30


class HostRows:
    """Stands in for a tensor that is too large for the device, and sends it rows on demand."""

    def __init__(self, tensor: Tensor, device: torch.device) -> None:
        self.tensor, self.device = tensor, device

    def __getitem__(self, index: Tensor) -> Tensor:
        return self.tensor[index.cpu()].to(self.device)


def rows_on(device: torch.device, tensor: Tensor) -> Tensor:
    """Move a table to the device, unless it would take a third of the free memory there."""
    if isinstance(tensor, HostRows):
        return tensor
    large = device.type == "cuda" and tensor.is_cpu and tensor.nbytes > ALWAYS_FITS_BYTES
    if large and 3 * tensor.nbytes > torch.cuda.mem_get_info(device)[0]:
        return cast(Tensor, HostRows(tensor, device))
    return tensor.to(device)


def to_float(images: Tensor) -> Tensor:
    return images if images.is_floating_point() else images / 255


@dataclass(frozen=True)
class Draw:
    """Which images make a batch, and how each is moved."""

    index: Tensor
    moves: Tensor
    """N×3: the crop's top and left, and 1 for a flip."""


def draw_epoch(
    indices: Tensor, recipe: Recipe, rng: np.random.Generator, device: torch.device
) -> list[Draw]:
    """Draw an epoch's batches on the host, so that every device sees the same ones."""
    order = rng.permutation(indices.numpy())
    span = 2 * recipe.crop_padding + 1
    moves = rng.integers([span, span, 1 + recipe.flip], size=(len(order), 3))
    sizes = batch_sizes(len(order), recipe.batch_size)
    parts = (torch.from_numpy(array).to(device).split(sizes) for array in (order, moves))
    return [Draw(*pair) for pair in zip(*parts, strict=True)]


def batch_sizes(images: int, batch_size: int) -> list[int]:
    full, rest = divmod(images, batch_size)
    if rest == 1 and full:
        # One image alone gives batch norm statistics of no use.
        return [batch_size] * (full - 1) + [batch_size + 1]
    return [batch_size] * full + [rest] * (rest > 0)


def augment(x: Tensor, moves: Tensor, recipe: Recipe) -> Tensor:
    if not recipe.crop_padding and not recipe.flip:
        return x
    count, channels, height, width = x.shape
    padded = F.pad(x, [recipe.crop_padding] * 4)
    top, left, flip = moves.T[:, :, None]
    across = torch.arange(width, device=x.device)
    rows = top + torch.arange(height, device=x.device)
    columns = left + torch.where(flip == 1, width - 1 - across, across)
    pixels = rows[:, :, None] * padded.shape[-1] + columns[:, None, :]
    chosen = pixels.view(count, 1, -1).expand(-1, channels, -1)
    return padded.flatten(2).gather(2, chosen).view(x.shape)
