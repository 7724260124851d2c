"""The built-in architectures by name."""

from collections.abc import Callable
from functools import partial

from torch import nn

from bench.models.parts import Shape
from bench.models.plain import small_cnn, vgg11
from bench.models.resnet import Bottleneck, ResNet, ZeroPadding
from bench.models.wide_resnet import wide_resnet

Factory = Callable[[Shape, int], nn.Module]
"""Takes the images' (channels, height, width) and the number of classes."""

ARCHITECTURES: dict[str, Factory] = {
    "small-cnn": small_cnn,
    "resnet20": partial(ResNet, depths=(3, 3, 3)),
    "resnet20-pad": partial(ResNet, depths=(3, 3, 3), shortcut=ZeroPadding),
    "resnet32": partial(ResNet, depths=(5, 5, 5)),
    "resnet32-pad": partial(ResNet, depths=(5, 5, 5), shortcut=ZeroPadding),
    "resnet56": partial(ResNet, depths=(9, 9, 9)),
    "resnet56-pad": partial(ResNet, depths=(9, 9, 9), shortcut=ZeroPadding),
    "resnet50": partial(ResNet, depths=(3, 4, 6, 3), width=64, block=Bottleneck),
    "wrn-28-10": partial(wide_resnet, depth=28, widen=10),
    "wrn-34-10": partial(wide_resnet, depth=34, widen=10),
    "vgg11": vgg11,
}

NARROW = "-narrow"

# What the smoke preset trains in their place: the same blocks, few and thin.
STAND_INS: dict[str, Factory] = {
    "resnet20-narrow": partial(ResNet, depths=(1, 1), width=8),
    "resnet32-narrow": partial(ResNet, depths=(1, 1, 1), width=8),
    "resnet56-narrow": partial(ResNet, depths=(1, 1, 2), width=8),
    "resnet50-narrow": partial(ResNet, depths=(1, 1), width=4, block=Bottleneck),
    "wrn-28-10-narrow": partial(wide_resnet, depth=10, widen=2, width=4),
    "wrn-34-10-narrow": partial(wide_resnet, depth=10, widen=3, width=4),
    "vgg11-narrow": partial(vgg11, width=4),
}
