"""Other people's CIFAR-10 weights, loaded without the harness."""

import numpy as np
import torch

from bench.models.architecture import ARCHITECTURES
from bench.models.ensemble import Member

SHAPE = (3, 32, 32)


def cifar_images(path, count):
    with np.load(path) as data:
        x, y = torch.tensor(data["x_test"][:count]), torch.tensor(data["y_test"][:count])
    return (x.permute(0, 3, 1, 2) / 255).contiguous(), y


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
