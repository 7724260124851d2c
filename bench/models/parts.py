"""What the built-in architectures have in common."""

from torch import Tensor, nn
from torch.nn import functional as F

Shape = tuple[int, int, int]
WIDEST_VECTOR = 16  # floats, with AVX-512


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
