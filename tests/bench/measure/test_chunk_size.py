import pytest
import torch
from torch import nn

from bench.measure.chunked import chunk_size
from bench.models.architecture import Architecture


@pytest.mark.parametrize(
    ("arch", "side", "images"),
    [("resnet20", 32, 64), ("resnet20", 64, 16), ("small-cnn", 32, 256), ("small-cnn", 8, 500)],
)
def test_light_networks_and_small_images_get_larger_chunks(arch, side, images):
    member = Architecture.find(arch).member((3, side, side), 10).eval()
    assert chunk_size(member, torch.rand(2, 3, side, side)) == images


def test_a_strangers_network_is_taken_to_be_heavy():
    assert chunk_size(nn.Flatten(), torch.rand(2, 3, 32, 32)) == 64
    assert chunk_size(nn.Flatten(), torch.rand(2, 3, 224, 224)) == 4
