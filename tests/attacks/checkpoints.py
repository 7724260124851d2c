"""Other people's CIFAR-10 weights, loaded without the harness."""

import re

import numpy as np
import torch
from torch import nn

from bench.models.architecture import ARCHITECTURES
from bench.models.ensemble import Member

SHAPE = (3, 32, 32)


def cifar_images(path, count):
    with np.load(path) as data:
        x, y = torch.tensor(data["x_test"][:count]), torch.tensor(data["y_test"][:count])
    return (x.permute(0, 3, 1, 2) / 255).contiguous(), y


def cnn_a(path, data):
    """A network whose robustness has been verified, and the 200 test images that it was on."""
    network = nn.Sequential(
        *(nn.Conv2d(3, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(2048, 100), nn.ReLU(), nn.Linear(100, 10)),
    )
    network.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    mean, std = np.array([[125.3, 123.0, 113.9], [63.0, 62.1, 66.7]]) / 255
    rows = [int(row) for row in re.findall(r"\d+", path.with_name("cnn-a-images.txt").read_text())]
    x, y = cifar_images(data, None)
    return Member(network, mean, std), x[rows], y[rows]


def load_members(path):
    saved = torch.load(path, map_location="cpu", weights_only=True)
    if "state_dict" in saved:
        network = ARCHITECTURES["resnet20-pad"](SHAPE, 10)
        weights = saved["state_dict"].items()
        network.load_state_dict(
            {key.removeprefix("module.").replace("linear", "fc"): value for key, value in weights}
        )
        return [Member(network, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    members = [Member(ARCHITECTURES["resnet20"](SHAPE, 10), [0] * 3, [1] * 3) for _ in range(3)]
    for index, member in enumerate(members):
        member.load_state_dict(saved[f"model{index}"])
    return members


def trades_mnist(path):
    network = nn.Sequential(
        *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(1024, 200), nn.ReLU(), nn.Linear(200, 200), nn.ReLU()),
        nn.Linear(200, 10),
    )
    weights = torch.load(path, map_location="cpu", weights_only=True).values()
    network.load_state_dict(dict(zip(network.state_dict(), weights, strict=True)))
    return network
