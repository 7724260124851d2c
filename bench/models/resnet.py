"""Residual networks for small images, named as the usual checkpoints name their weights."""

from collections.abc import Callable, Sequence

from torch import Tensor, nn
from torch.nn import functional as F

from bench.models.parts import Shape, conv1x1, conv3x3, halvings, initialise_convolutions

Shortcut = Callable[[int, int, int], nn.Module]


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
