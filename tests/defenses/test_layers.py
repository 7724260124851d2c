import torch
import torchvision
from torch import nn

from bench.models.architecture import Architecture
from defenses.dverge import Dverge
from defenses.layers import count_layers, features
from tests.defenses.support import make_batch


def test_resnet20_has_dverges_twenty_layers():
    member = Architecture.find("resnet20").member((3, 32, 32), 10).eval()
    x, network = torch.rand(2, 3, 32, 32), member.model
    assert count_layers(member, x) == 20
    first = features(member, x, 0)
    torch.testing.assert_close(first, network.bn1(network.conv1(x)))
    assert first.min() < 0  # before the ReLU, though that works in place
    torch.testing.assert_close(features(member, x, 19), member(x))


def test_layers_are_found_in_other_peoples_networks():
    class Functional(nn.Linear):
        def forward(self, x):
            return super().forward(torch.nn.functional.gelu(super().forward(x.flatten(1)).relu()))

    assert count_layers(Functional(4, 4), torch.rand(2, 1, 2, 2)) == 3
    assert count_layers(torchvision.models.resnet18(), torch.rand(2, 3, 32, 32)) == 18


def test_counting_leaves_batch_norm_alone():
    network = nn.Sequential(nn.BatchNorm2d(1), nn.ReLU(), nn.Flatten())
    count_layers(network, torch.rand(2, 1, 2, 2))
    assert network.training
    assert network[0].num_batches_tracked == 0


def test_a_layer_lasts_an_epoch_unless_told_otherwise():
    x, y = torch.rand(1, 1, 2, 2), torch.tensor([0])

    def drawn(defense, epochs, steps):
        return {
            defense.draw_layer(5, make_batch(x, y, 2, number=epoch, step=step))
            for epoch in range(epochs)
            for step in range(steps)
        }

    assert len(drawn(Dverge(), 1, 40)) == 1
    assert drawn(Dverge(), 40, 1) == drawn(Dverge(layer_steps=1), 1, 40) == set(range(5))
