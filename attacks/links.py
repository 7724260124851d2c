"""The rule that finds a masked gradient, with no list of the operations that mask one.

Where a tensor's values are nearly a linear function of an earlier tensor's, and autograd says
otherwise, the values are believed.
"""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.nn import functional as F

# Correlations, over a batch, between a tensor and the linear function that stands in for it.
_LEAST_FIT, _GOOD_FIT, _EQUAL_FITS = 0.45, 0.8, 0.02
_LEAST_GAIN = 0.1
_LEAST_ERROR, _ERROR_FOR_EACH_MISFIT = 0.1, 10


@dataclass(frozen=True)
class Link:
    """A linear function of the tensor at `source`, whose gradient replaces a masked one."""

    source: Hashable
    stand_in: Callable[[Tensor], Tensor]
    fit: float


class Source:
    """A tensor with a gradient, as it was when it was made."""

    def __init__(self, place: Hashable, tensor: Tensor) -> None:
        self.place, self.edge, self.changes = place, get_gradient_edge(tensor), _centred(tensor)


def find_link(
    tensor: Tensor, earlier: Iterable[Source], image: tuple[Hashable, Tensor]
) -> Link | None:
    """The link that repairs the tensor's gradient, or None if it is sound or beyond repair.

    Args:
        tensor: A batch of several images' values.
        earlier: Tensors of the same size.
        image: The place and the values of the model's input.
    """
    changes, own = _centred(tensor), get_gradient_edge(tensor)[:2] if tensor.requires_grad else None
    fits = [(abs(_cosine(s.changes, changes)), s) for s in earlier if s.edge[:2] != own]
    # Another image's changes, since a normalisation layer has no gradient along its own.
    probe, best, link = changes.roll(1, 0), 0.0, None
    for fit, source in sorted((f for f in fits if f[0] > _LEAST_FIT), key=lambda f: -f[0]):
        if fit < best - _EQUAL_FITS:
            break
        if (back := _gradient(tensor, source, probe)) is None:
            continue  # A branch beside it, which only resembles it.
        best = max(best, fit)
        slope = float((source.changes * changes).sum() / source.changes.square().sum())
        if _disagrees(back / slope, probe, fit):
            link = Link(source.place, _Scaled(slope), fit)
            break
    if tensor.requires_grad or tensor.ndim != 4:
        return link
    # More parameters always fit a little better, and may follow chance correlations of channels.
    least = link.fit + _EQUAL_FITS if link else _LEAST_FIT
    found = [each for each in _image_links(tensor, *image) if each.fit > least]
    return max(found, key=lambda each: each.fit, default=link)


def _gradient(tensor: Tensor, source: Source, probe: Tensor) -> Tensor | None:
    try:
        weights = probe.view(tensor.shape).to(tensor)
        # Its parents make autograd take the last step, even if the source is not behind it.
        parents = tensor.grad_fn.next_functions if tensor.grad_fn else ()
        edges = [source.edge, *(GradientEdge(node, at) for node, at in parents if node)]
        back = torch.autograd.grad(tensor, edges, weights, True, allow_unused=True)[0]
    except RuntimeError:  # It has no graph, or one that autograd cannot pass through.
        return torch.zeros_like(probe)
    return None if back is None else back.flatten(1).float()


def _disagrees(back: Tensor, probe: Tensor, fit: float) -> bool:
    """If the linear function were exact and autograd right, `back` would equal `probe`."""
    if not back.isfinite().all() or not back.any():
        return True
    size = probe.square().sum()
    gain, error = (back * probe).sum() / size, (back - probe).square().sum() / size
    allowed = _LEAST_ERROR + _ERROR_FOR_EACH_MISFIT * (1 / fit**2 - 1)
    return fit > _GOOD_FIT and bool(gain < _LEAST_GAIN or error > allowed)


@dataclass(frozen=True)
class _Scaled:
    slope: float

    def __call__(self, source: Tensor) -> Tensor:
        return self.slope * source


@dataclass(frozen=True)
class _Redrawn:
    """The image resized or cropped, flipped, and with its channels mixed."""

    size: list[int]
    crops: bool
    flips: tuple[int, ...]
    channels_last: bool
    mixing: Tensor

    def __call__(self, image: Tensor) -> Tensor:
        mixed = _pixels(image, self.size, self.crops, self.flips) @ self.mixing
        return mixed if self.channels_last else mixed.movedim(-1, 1)


def _pixels(image: Tensor, size: list[int], crops: bool, flips: tuple[int, ...]) -> Tensor:
    if crops:  # Around the centre; a larger size pads.
        down, across = size[0] - image.shape[2], size[1] - image.shape[3]
        image = F.pad(image, (-(-across // 2), across // 2, -(-down // 2), down // 2))
    return F.interpolate(image, size, mode="bilinear", antialias=True).flip(flips).movedim(1, -1)


def _image_links(tensor: Tensor, place: Hashable, image: Tensor) -> Iterable[Link]:
    """An image may come back from another library in another size, order or encoding."""
    channels_last = tensor.shape[3] < min(5, tensor.shape[1])
    values = tensor if channels_last else tensor.movedim(1, -1)
    wanted, size = _centred(values).view(-1, values.shape[3]), list(values.shape[1:3])
    for crops in (False, True):
        for flips in ((), (2,), (3,), (2, 3)):
            pixels = _pixels(image.detach(), size, crops, flips)
            given = _centred(pixels).view(-1, image.shape[1])
            mixing = (given.T @ given).pinverse(1e-5) @ given.T @ wanted
            fit = _cosine(given @ mixing, wanted)
            yield Link(place, _Redrawn(size, crops, flips, channels_last, mixing), fit)


def _centred(tensor: Tensor) -> Tensor:
    values = tensor.detach().flatten(1).float()
    return values - values.mean(0)


def _cosine(first: Tensor, second: Tensor) -> float:
    return float(first.flatten() @ second.flatten() / (first.norm() * second.norm()))
