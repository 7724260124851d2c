"""Networks without shortcuts: VGG-11 and the small CNN."""

import math

from torch import nn

from bench.models.parts import Shape, conv3x3, halvings, initialise_convolutions

VGG11_STAGES = ((1,), (2,), (4, 4), (8, 8), (8, 8))
SMALL_CNN_GRID = 4


def _layer(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    return [conv3x3(inputs, outputs, stride), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]


def vgg11(shape: Shape, classes: int, *, width: int = 64) -> nn.Module:
    layers: list[nn.Module] = []
    inputs = shape[0]
    # The pooling after the last stage is global, which is the usual one at 32×32.
    for multiples, stride in zip(VGG11_STAGES, [*halvings(shape, 4), 1], strict=True):
        for multiple in multiples:
            layers += _layer(inputs, width * multiple)
            inputs = width * multiple
        if stride == 2:
            layers.append(nn.MaxPool2d(2))
    head = [nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(inputs, classes)]
    network = nn.Sequential(*layers, *head)
    initialise_convolutions(network)
    return network


def small_cnn(shape: Shape, classes: int) -> nn.Module:
    """Four convolutions down to a grid of at most 4×4, then one linear layer."""
    first, second, third = halvings(shape, 3)
    inputs, *sides = shape
    layers: list[nn.Module] = []
    for outputs, stride in ((16, first), (32, second), (32, 1), (64, third)):
        layers += _layer(inputs, outputs, stride)
        inputs, sides = outputs, [math.ceil(side / stride) for side in sides]
    grid = [min(side, SMALL_CNN_GRID) for side in sides]
    if grid != sides:
        layers.append(nn.AdaptiveAvgPool2d((grid[0], grid[1])))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(inputs * math.prod(grid), classes))
