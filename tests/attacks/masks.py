"""Steps that hide a network's gradient, each with the repair that a person would make by hand."""

import io

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint


class Masked(nn.Module):
    """A network, given as its first layers and the rest, behind a mask."""

    def __init__(self, head, tail, mask, by_hand=False):
        super().__init__()
        self.head, self.tail, self.mask, self.by_hand = head, tail, mask, by_hand

    def net(self, x):
        return self.tail(self.head(x))

    def hide(self, step, x, stand_in=lambda x: x):
        if not self.by_hand:
            return step(x)
        like = stand_in(x)
        return step(x.detach()).detach() + (like - like.detach())

    def forward(self, x):
        return self.mask(self, x)


def through_pillow(change):
    def step(x):
        arrays = (255 * x.detach()).round().byte().permute(0, 2, 3, 1).squeeze(3).numpy()
        changed = np.stack([np.atleast_3d(change(Image.fromarray(array))) for array in arrays])
        return torch.from_numpy(changed).permute(0, 3, 1, 2) / 255

    return step


def jpeg(image):
    image.save(file := io.BytesIO(), "JPEG", quality=75)
    return Image.open(file)


def median(x):
    return torch.from_numpy(ndimage.median_filter(x.detach().numpy(), (1, 1, 2, 2)))


def staircase(x):
    """Rounding with a gradient, which is all in its steep edges."""
    return sum(torch.sigmoid(3000 * (x - (level + 0.5) / 15)) for level in range(15)) / 15


def row_by_row(x):
    rounded = torch.empty_like(x)
    for at in range(len(x)):
        rounded[at] = torch.tensor(np.round(x[at].detach().numpy() * 31) / 31)
    return rounded


def in_place(features):
    return features.clone().mul_(8).floor_().div_(8)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x.clone()

    @staticmethod
    def backward(context, gradient):
        return -gradient


def enlarged(x):
    return F.interpolate(x, scale_factor=2, mode="bilinear")


def doubled(image):
    return image.resize((2 * image.width, 2 * image.height), Image.BILINEAR)


def without_gradients(m, x):
    with torch.set_grad_enabled(m.by_hand and torch.is_grad_enabled()):
        return m.net(x)


def on_outputs(step):
    return lambda m, x: m.net(x) if m.by_hand else step(m.net(x))


def before(step):
    return lambda m, x: m.net(m.hide(step, x))


def between(step):
    return lambda m, x: m.tail(m.hide(step, m.head(x)))


def bits(x):
    return (7 * x).round() / 7


DESIGNED_ON = {
    "Rounding to 3 bits": before(bits),
    "JPEG": before(through_pillow(jpeg)),
    "`no_grad`": without_gradients,
    "A weak branch keeps its gradient": lambda m, x: m.net(m.hide(bits, x)) + m.net(x.flip(3)) / 9,
    "A fine ripple": before(lambda x: x + 0.002 * torch.sin(20000 * x)),
    "Rounded features": between(lambda features: (16 * features).round() / 16),
    "`detach`, then a flip": lambda m, x: m.net(m.hide(torch.detach, x).flip(3)),
    "SciPy's median filter": before(median),
    "One-hot outputs": on_outputs(lambda z: F.one_hot(z.argmax(1), z.shape[1]).float()),
}
WRITTEN_AFTERWARDS = {
    "A threshold on each pixel": before(lambda x: 0.7 * x.detach() + 0.3 * (x > 0.5)),
    "A staircase of steep sigmoids": before(staircase),
    "NumPy, one image at a time": before(row_by_row),
    "Features floored in place": between(in_place),
    "A reversed backward pass": between(Reversed.apply),
    "A resize inside Pillow": lambda m, x: m.net(
        F.avg_pool2d(m.hide(through_pillow(doubled), x, enlarged), 2)
    ),
    "Re-entrant checkpointing": lambda m, x: (
        m.net(x) if m.by_hand else checkpoint(m.net, x, use_reentrant=True)
    ),
    "A cast to integers, then a resize": lambda m, x: m.net(
        F.avg_pool2d(enlarged(m.hide(lambda v: (63 * v).to(torch.int16) / 63, x)), 2)
    ),
    "A softmax at a temperature of 0.001": on_outputs(lambda z: (1000 * z).softmax(1)),
    "Rippled features, and a sign on the outputs": lambda m, x: (
        between(lambda h: h + 0.003 * torch.cos(9000 * h))(m, x)
        if m.by_hand
        else (
            (z := m.tail((h := m.head(x)) + 0.003 * torch.cos(9000 * h))) - z.amax(1, True)
        ).sign()
    ),
}
MASKS = DESIGNED_ON | WRITTEN_AFTERWARDS
