"""How many images an attack gets at once."""

from torch import Tensor, nn

from bench.models.tuning import forward_operations, is_built_in

MAX_CHUNK = 500
# On a CPU, 64 CIFAR images: about what keeps a ResNet-20's activations in the cache.
CHUNK_PIXELS = {"cpu": 64 * 32 * 32, "cuda": 500 * 32 * 32}
RESNET20_OPERATIONS_PER_PIXEL = 80_000
MOST_GROWTH = 4


def chunk_size(member: nn.Module, sample: Tensor) -> int:
    pixels = sample.shape[2:].numel()
    images = CHUNK_PIXELS[sample.device.type] * _growth(member, sample) // pixels
    return max(1, min(MAX_CHUNK, images))


def _growth(member: nn.Module, sample: Tensor) -> int:
    """A light network gets more, or starting its passes would cost more than their work."""
    if not is_built_in(member):
        return 1
    resnet20 = RESNET20_OPERATIONS_PER_PIXEL * sample.shape[2:].numel()
    return max(1, min(MOST_GROWTH, resnet20 // forward_operations(member, sample[:1])))
