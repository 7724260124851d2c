"""The baseline for attacks: the libraries as they come, on the plain model."""

from functools import cache
from unittest.mock import patch

import numpy as np
import torch
from art.attacks.evasion import ProjectedGradientDescent
from art.attacks.evasion.projected_gradient_descent import projected_gradient_descent_pytorch
from art.estimators.classification import PyTorchClassifier
from pyautoattack import AutoAttack

import bench
from attacks import streams
from bench.devices.precision import full_float32
from bench.models.architecture import ARCHITECTURES
from bench.models.ensemble import Member
from defenses.recipe import derive_seed


def nothing(model, x, y, eps):
    return x


def pgd(model, x, y, eps):
    """From the random starts that ours has, so that their luck does not decide the survivors."""
    keys = streams.keys_of([derive_seed(0, "attack", index) for index in range(len(x))], "cpu")
    runs = (streams.substream(streams.substream(keys, 1), run) for run in range(5))

    def start(images, pixels, *_):
        return eps * (2 * streams.uniform(next(runs), [pixels]).numpy() - 1)

    loss = torch.nn.CrossEntropyLoss()
    classifier = PyTorchClassifier(model, loss, (3, 32, 32), 10, clip_values=(0, 1))
    settings = {"max_iter": 50, "num_random_init": 5, "batch_size": len(x), "verbose": False}
    attack = ProjectedGradientDescent(classifier, eps=eps, eps_step=eps / 5, **settings)
    with patch.object(projected_gradient_descent_pytorch, "random_sphere", start):
        return torch.from_numpy(attack.generate(x.cpu().numpy(), y.cpu().numpy())).to(x.device)


def autoattack(model, x, y, eps):
    attack = AutoAttack(model, eps=eps, version="standard", device=x.device, seed=0)
    return attack.run_standard_evaluation(x, y, batch_size=len(x))[0]


def survivors(attack, eps, *subject):
    model, x, y = _load(*subject)
    with full_float32(x.device):
        right = [model(z).argmax(1) == y for z in (x, attack(model, x, y, eps))]
    return int((right[0] & right[1]).sum())


@cache
def _load(weights, data, images, device):
    members = []
    for state in torch.load(weights, "cpu").values():
        members.append(Member(ARCHITECTURES["resnet20"]((3, 32, 32), 10), [0] * 3, [1] * 3))
        members[-1].load_state_dict(state)
    arrays = np.load(data)
    x = torch.from_numpy(arrays["x_test"][:images]).permute(0, 3, 1, 2).contiguous() / 255
    y = torch.from_numpy(arrays["y_test"][:images])
    return bench.Ensemble(members).to(device).eval(), x.to(device), y.to(device)
