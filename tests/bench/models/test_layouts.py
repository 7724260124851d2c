"""Wide ResNets and normalisations, under the names that other people give them."""

from collections import OrderedDict

import pytest
import torch
from torch import nn

import bench
from bench.models.architecture import Architecture
from bench.models.checkpoints import Checkpoint
from tests.bench.models.support import Calling, by_hand, counts, evaluate, network, untrained

MEAN, STD = 0.3, 0.4


class Unit(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.bn1, self.bn2 = nn.BatchNorm2d(inputs), nn.BatchNorm2d(outputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        if inputs != outputs:
            self.convShortcut = nn.Conv2d(inputs, outputs, 1, stride, bias=False)

    def forward(self, x):
        active = self.bn1(x).relu()
        skip = self.convShortcut(active) if hasattr(self, "convShortcut") else x
        return skip + self.conv2(self.bn2(self.conv1(active)).relu())


def usual_wide_resnet(units, widths):
    parts = OrderedDict(conv1=nn.Conv2d(3, widths[0], 3, 1, 1, bias=False))
    for stage, stride in enumerate((1, 2, 2), 1):
        inputs, outputs = widths[stage - 1 : stage + 1]
        rest = [Unit(outputs, outputs, 1) for _ in range(units - 1)]
        layer = nn.Sequential(Unit(inputs, outputs, stride), *rest)
        parts[f"block{stage}"] = nn.Sequential(OrderedDict(layer=layer))
    parts |= {"bn1": nn.BatchNorm2d(widths[3]), "relu": nn.ReLU(), "pool": nn.AdaptiveAvgPool2d(1)}
    return nn.Sequential(parts | {"flatten": nn.Flatten(), "fc": nn.Linear(widths[3], 10)})


@pytest.mark.parametrize(
    ("arch", "units", "widths", "prefix"),
    [
        ("wrn-28-10-narrow", 1, (4, 8, 16, 32), "module."),
        ("wrn-28-10", 4, (16, 160, 320, 640), ""),
    ],
)
@torch.no_grad()
def test_a_wide_resnet_in_the_usual_layout_is_the_same_function(
    tmp_path, arch, units, widths, prefix
):
    theirs, x = usual_wide_resnet(units, widths), torch.rand(2, 3, 8, 8)
    theirs(x)  # gives batch norm its statistics
    state = theirs.eval().state_dict() | theirs.block1.state_dict(prefix="sub_block1.")
    mu = torch.tensor([0.4, 0.5, 0.6]).view(1, 3, 1, 1)
    state |= {"mu": mu, "sigma": mu / 2}
    content = {prefix + key: value for key, value in state.items()}
    found = Checkpoint.fit(content, tmp_path / "wrn.pt", None, (3, 8, 8), 10)
    ours = Architecture.find(arch).member((3, 8, 8), 10).eval()
    ours.load_state_dict(found.states[0])
    assert found.arch.origin.name == arch
    torch.testing.assert_close(ours(x), theirs((x - mu) / (mu / 2)), atol=1e-4, rtol=1e-4)


def under(prefix):
    return network().state_dict(prefix=prefix)


def pair(mean, std, shape=(1, 1, 1, 1), scale=1):
    return {mean: torch.full(shape, MEAN * scale), std: torch.full(shape, STD * scale)}


STORED = {
    "in the network": lambda: under("") | pair("mu", "sigma"),
    "in a first layer": lambda: under("net.") | pair("normalize.mean", "normalize.std", (1,)),
    "in a sequence": lambda: under("module.1.") | pair("module.0.mean", "module.0.std", (1, 1, 1)),
    "prefixed": lambda: under("model.") | pair("normalizer.new_mean", "normalizer.new_std"),
    "beside the weights": lambda: {"state_dict": under(""), "mean": [MEAN], "std": (STD,)},
    "as tensors beside them": lambda: {"state_dict": under("")} | pair("mean", "std", ()),
}


def mlp(shape, classes):
    return untrained(classes)


@pytest.mark.parametrize("place", STORED)
def test_a_stored_normalisation_is_applied(tmp_path, place):
    torch.save(STORED[place](), file := tmp_path / "weights.pt")
    expected = by_hand(Calling(lambda net, x: net((x - MEAN) / STD)))
    assert counts(evaluate(file, tmp_path, arch=mlp)) == expected != by_hand(network())


@pytest.mark.parametrize(
    "doubtful",
    [pair("mean", "std", scale=255), pair("a.mean", "a.std") | pair("b.mu", "b.sigma", scale=2)],
)
def test_a_doubtful_normalisation_is_refused(tmp_path, doubtful):
    torch.save(under("net.") | doubtful, file := tmp_path / "weights.pt")
    with pytest.raises(bench.InputError, match="unexpected"):
        evaluate(file, tmp_path, arch=mlp)
