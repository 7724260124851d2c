"""Small models with known weaknesses, and a harness's view of an attack."""

import math
from functools import cache

import torch
from art.estimators.classification import PyTorchClassifier
from sklearn.datasets import load_digits
from torch import nn
from torch.nn import functional as F

from attacks.builtin import ATTACKS
from attacks.contract import Problem, Proposal
from attacks.target import Target

RULES = ("softmax", "logits", "vote")
SHORT = {
    "fgsm": {},
    "bim": {"steps": 6},
    "mim": {"steps": 6},
    "pgd": {"steps": 6, "restarts": 2},
    "mora": {"steps": 5, "betas": (0.5, 1.0)},
    "mora-mt": {"steps": 5, "targets": 2},
    "triage": {"effort": 0.2},
    "curve": {"effort": 0.1},
    "autoattack": {"steps": 3, "targets": 2, "queries": 10},
    "apgd": {"steps": 3, "targets": 2},
    "square": {"queries": 10},
    "cw": {"steps": 6},
    "spsa": {"steps": 3, "samples": 8},
    "spsa-surrogate": {"steps": 3, "samples": 8},
    "transfer": {"steps": 3, "restarts": 1, "sizes": (1,)},
}


def short(name):
    return ATTACKS[name](**SHORT[name])


class Wrapped(nn.Module):
    """A member with something done to its input or its output."""

    def __init__(self, inner, before=lambda x: x, after=lambda logits: logits):
        super().__init__()
        self.inner, self.before, self.after = inner, before, after

    def forward(self, x):
        return self.after(self.inner(self.before(x)))


def nan_gradient(x):
    """The identity, with a NaN gradient."""
    return x + (x * 0).sqrt()


@cache
def digits():
    data = load_digits()
    x = torch.tensor(data.images, dtype=torch.float32).unsqueeze(1) / 16
    return x, torch.tensor(data.target)


@cache
def digits_member(seed, smoothing=0.0):
    """A small CNN trained on all but the first 300 digits."""
    x, y = (tensor[300:] for tensor in digits())
    with torch.random.fork_rng([]), torch.enable_grad():
        torch.manual_seed(seed)
        net = nn.Sequential(
            nn.Conv2d(1, 8, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(128, 32),
            nn.ReLU(),
            nn.Linear(32, 10),
        )
        optimiser = torch.optim.Adam(net.parameters(), 0.01)
        for batch in torch.randint(len(x), (250, 64)):
            optimiser.zero_grad()
            F.cross_entropy(net(x[batch]), y[batch], label_smoothing=smoothing).backward()
            optimiser.step()
    return net


def digits_model(rule="softmax", draws=1, members=3, **change):
    nets = [Wrapped(digits_member(seed), **change) for seed in range(members)]
    return Target(nets, rule, 10, noisy=draws > 1).view(draws=draws)


def digits_problem(model=None, images=60, eps=0.1, norm="linf"):
    model = model or digits_model()
    x, y = (tensor[:images] for tensor in digits())
    right = model.decide(x) == y
    held_out = [Target([digits_member(3)], "softmax", 10)]
    return Problem(model, x[right], y[right], eps, norm, range(int(right.sum())), held_out)


def random_problem(shape, classes, members, rule, eps, norm, images=6):
    """Untrained members on images with black and white pixels, labelled as they are decided."""
    torch.manual_seed(0)
    nets = [
        nn.Sequential(
            nn.Flatten(), nn.Linear(math.prod(shape), 16), nn.Tanh(), nn.Linear(16, classes)
        )
        for _ in range(members + 1)
    ]
    model = Target(nets[1:], rule, classes)
    x = (1.4 * torch.rand(images, *shape) - 0.2).clamp(0, 1)
    held_out = [Target(nets[:1], "softmax", classes)]
    return Problem(model, x, model.decide(x), eps, norm, range(images), held_out)


def linear_problem(norm="linf", rule="softmax", members=1):
    """A two-class linear model, and each image's exact distance to its boundary."""
    torch.manual_seed(0)
    layer = nn.Linear(16, 2)
    with torch.no_grad():
        layer.weight.normal_()
        layer.bias.copy_(-layer.weight.sum(1) / 2)
    model = Target([nn.Sequential(nn.Flatten(), layer)] * members, rule, 2)
    x = 0.3 + 0.4 * torch.rand(80, 1, 4, 4)
    w = layer.weight[1] - layer.weight[0]
    lead = x.flatten(1) @ w + layer.bias[1] - layer.bias[0]
    distance = lead.abs() / w.norm(1 if norm == "linf" else 2)
    eps = 0.025 if norm == "linf" else 0.08
    return Problem(model, x, (lead > 0).long(), eps, norm, range(80), [model]), distance


def propose(attack, problem):
    result = attack.run(problem)
    return result if isinstance(result, Proposal) else Proposal(result)


def broken(attack, problem):
    return problem.model.decide(propose(attack, problem).images) != problem.y


def codes(result):
    return {finding.code for finding in result.findings}


def count_images(model):
    """A list that gains the size of each batch that the first member sees."""
    sizes = []
    model.members[0].register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    return sizes


def stock_art(kind, problem, **settings):
    """The images of one of ART's attacks, through ART's own estimator."""
    classifier = PyTorchClassifier(
        problem.model,
        nn.CrossEntropyLoss(),
        problem.x.shape[1:],
        problem.model.classes,
        clip_values=(0, 1),
        device_type="cpu",
    )
    attack = kind(classifier, batch_size=len(problem.x), **settings)
    return torch.from_numpy(attack.generate(problem.x.numpy(), problem.y.numpy()))
