"""Wide residual networks, with the activation before each convolution."""

from torch import Tensor, nn

from bench.models.parts import Shape, conv1x1, conv3x3, halvings, initialise_convolutions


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
