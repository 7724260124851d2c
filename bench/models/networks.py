"""The built-in networks, with their weights named as the usual checkpoints name them."""

import math
from collections.abc import Callable, Sequence

from torch import Tensor, nn
from torch.nn import functional as F

Shape = tuple[int, int, int]
Shortcut = Callable[[int, int, int], nn.Module]

WIDEST_VECTOR = 16  # floats, with AVX-512
VGG11_STAGES = ((1,), (2,), (4, 4), (8, 8), (8, 8))
SMALL_CNN_GRID = 4


class ThinShortcut(nn.Conv2d):
    """A strided 1×1 convolution that subsamples first.

    oneDNN's channels-last kernel for the weights' gradient can write past its buffer when the
    channels do not fill a vector.
    """

    def forward(self, x: Tensor) -> Tensor:
        return F.conv2d(x[:, :, :: self.stride[0], :: self.stride[1]], self.weight)


def conv3x3(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)


def conv1x1(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    kind = ThinShortcut if stride > 1 and inputs % WIDEST_VECTOR else nn.Conv2d
    return kind(inputs, outputs, 1, stride, bias=False)


def halvings(shape: Shape, count: int) -> list[int]:
    """`count` strides of 2, or of 1 once the shorter side would fall under 2.

    Batch norm needs more than one value in a channel, even for a batch of one image.
    """
    side = min(shape[1:])
    return [2 if side >> (done + 1) >= 2 else 1 for done in range(count)]


def initialise_convolutions(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")


def projection(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(conv1x1(inputs, outputs, stride), nn.BatchNorm2d(outputs))


class ZeroPadding(nn.Module):
    """A shortcut without weights: it subsamples, and pads the channels on both sides."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.padding = (outputs - inputs) // 2

    def forward(self, x: Tensor) -> Tensor:
        subsampled = x[:, :, :: self.stride, :: self.stride]
        return F.pad(subsampled, (0, 0, 0, 0, self.padding, self.padding))


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, shortcut: nn.Module) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv3x3(inputs, outputs, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = conv3x3(outputs, outputs), nn.BatchNorm2d(outputs)
        self.downsample = shortcut
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        residual = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out: Tensor = self.relu(residual + self.downsample(x))
        return out


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, shortcut: nn.Module) -> None:
        super().__init__()
        inner = outputs // 4
        self.conv1, self.bn1 = conv1x1(inputs, inner), nn.BatchNorm2d(inner)
        self.conv2, self.bn2 = conv3x3(inner, inner, stride), nn.BatchNorm2d(inner)
        self.conv3, self.bn3 = conv1x1(inner, outputs), nn.BatchNorm2d(outputs)
        self.downsample = shortcut
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        inner = self.relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))))
        out: Tensor = self.relu(self.bn3(self.conv3(inner)) + self.downsample(x))
        return out


class ResNet(nn.Module):
    def __init__(
        self,
        shape: Shape,
        classes: int,
        *,
        depths: Sequence[int],
        width: int = 16,
        block: type[BasicBlock | Bottleneck] = BasicBlock,
        shortcut: Shortcut = projection,
    ) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv3x3(shape[0], width), nn.BatchNorm2d(width)
        self.relu = nn.ReLU(inplace=True)
        self.stage_names = [f"layer{number + 1}" for number in range(len(depths))]
        strides = [1, *halvings(shape, len(depths) - 1)]
        inputs, outputs = width, width * (4 if block is Bottleneck else 1)
        for name, depth, first_stride in zip(self.stage_names, depths, strides, strict=True):
            stage = nn.Sequential()
            for stride in [first_stride] + [1] * (depth - 1):
                skip = nn.Identity() if inputs == outputs else shortcut(inputs, outputs, stride)
                stage.append(block(inputs, outputs, stride, skip))
                inputs = outputs
            self.add_module(name, stage)
            outputs *= 2
        self.fc = nn.Linear(inputs, classes)
        initialise_convolutions(self)

    def forward(self, x: Tensor) -> Tensor:
        x = self.relu(self.bn1(self.conv1(x)))
        for name in self.stage_names:
            x = getattr(self, name)(x)
        logits: Tensor = self.fc(x.mean((2, 3)))
        return logits


class WideBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), conv3x3(inputs, outputs, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), conv3x3(outputs, outputs)
        self.shortcut = None if inputs == outputs else conv1x1(inputs, outputs, stride)
        self.relu = nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        activated = self.relu(self.bn1(x))
        residual: Tensor = self.conv2(self.relu(self.bn2(self.conv1(activated))))
        skip: Tensor = x if self.shortcut is None else self.shortcut(activated)
        return residual + skip


def wide_resnet(
    shape: Shape, classes: int, *, depth: int, widen: int, width: int = 16
) -> nn.Module:
    layers: list[nn.Module] = [conv3x3(shape[0], width)]
    inputs = width
    for stage, first_stride in enumerate([1, *halvings(shape, 2)]):
        outputs = width * widen * 2**stage
        for stride in [first_stride] + [1] * ((depth - 4) // 6 - 1):
            layers.append(WideBlock(inputs, outputs, stride))
            inputs = outputs
    layers += [nn.BatchNorm2d(inputs), nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d(1)]
    network = nn.Sequential(*layers, nn.Flatten(), nn.Linear(inputs, classes))
    initialise_convolutions(network)
    return network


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
