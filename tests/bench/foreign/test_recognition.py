"""Weights given without --arch are scored only as the network that was trained."""

import pytest
import torch
from torch import nn

import bench
from bench.models.architecture import Architecture
from bench.models.ensemble import replace_activations
from tests.bench.models.support import by_hand, counts, digits, evaluate

ARCH = "resnet20-narrow"


def trained(change):
    """A few steps, and then enough batches for the statistics to settle."""
    torch.manual_seed(0)
    net, (x, y) = Architecture.find(ARCH).member((1, 8, 8), 10).model, digits("train", 640)
    change(net)
    optimiser = torch.optim.Adam(net.parameters(), 0.01)
    for step in range(70):
        rows = torch.randint(len(x), (32,))
        loss = nn.functional.cross_entropy(net(x[rows]), y[rows])
        if step < 30:
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
    return net.eval()


def activation(made):
    return lambda net: replace_activations(net, nn.ReLU, lambda _: made)


def without_shortcut(net):
    net.layer1[0].downsample.register_forward_hook(lambda module, x, out: 0 * out)


@pytest.mark.parametrize(
    "change",
    [*map(activation, [nn.ELU(), nn.Mish(), nn.Tanh(), nn.LeakyReLU(0.1)]), without_shortcut],
)
def test_another_network_with_our_keys_is_refused_until_it_is_named(tmp_path, change):
    torch.save(trained(change).state_dict(), file := tmp_path / "weights.pth")
    with pytest.raises(bench.InputError, match=f"say so with --arch {ARCH}"):
        evaluate(file, tmp_path, attack="clean")
    assert set(evaluate(file, tmp_path, attack="clean", arch=ARCH).arch) == {ARCH}


@pytest.mark.parametrize(("made", "slope"), [(nn.ReLU(), 0), (nn.LeakyReLU(0.1), 0.1)])
def test_our_own_network_is_recognised(tmp_path, made, slope):
    torch.save((net := trained(activation(made))).state_dict(), file := tmp_path / "weights.pth")
    assert counts(evaluate(file, tmp_path, relu_slope=slope)) == by_hand(net)
