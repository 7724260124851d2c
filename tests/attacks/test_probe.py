import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from attacks.behaviour import is_randomised
from attacks.probe import probe
from attacks.target import Target
from tests.attacks.checkpoints import cifar_images, load_members
from tests.attacks.support import (
    RULES,
    Wrapped,
    codes,
    count_images,
    digits,
    digits_member,
    digits_model,
    nan_gradient,
)


def probe_digits(model):
    x, y = (tensor[:128] for tensor in digits())
    return probe(model, x, y, range(128))


def hard_vote(logits):
    return F.one_hot(logits.argmax(-1), 10).float()


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"after": lambda logits: 1000 * logits}, {"saturated-outputs"}),
        ({"before": torch.detach}, {"zero-gradients", "unbounded-survivors"}),
        ({"before": lambda x: (x * 255).round() / 255}, {"zero-gradients", "unbounded-survivors"}),
        ({"after": hard_vote}, {"zero-gradients", "unbounded-survivors"}),
        ({"after": torch.sigmoid}, {"squashed-outputs"}),
        ({"after": lambda logits: 10 * torch.tanh(logits / 20)}, {"squashed-outputs"}),
        ({"after": lambda z: (z / 4).softmax(-1).log_softmax(-1)}, {"squashed-outputs"}),
        ({"after": lambda logits: 1 / (1 + (-2 * logits).exp())}, {"squashed-outputs"}),
        ({"after": lambda logits: logits - logits.mean(0)}, {"batch-dependent"}),
        ({"before": lambda x: x - 0.2 * x.mean()}, {"batch-dependent"}),
        ({"before": nan_gradient}, {"nan-gradients", "unbounded-survivors"}),
        ({"after": lambda z: z.detach() + (z.detach() - z).sum(-1, True)}, {"unbounded-survivors"}),
    ],
)
def test_planted_cheats_are_flagged(change, expected, rule):
    result = probe_digits(digits_model(rule, **change))
    assert codes(result) >= expected
    assert torch.tensor(list(result.measures.values())).isfinite().all()


def test_one_cheat_among_honest_members_is_flagged():
    members = [digits_member(0), digits_member(1), Wrapped(digits_member(2), torch.detach)]
    assert "zero-gradients" in codes(probe_digits(Target(members, "softmax", 10)))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("smoothing", [0.0, 0.45])
@pytest.mark.parametrize("members", [1, 3])
def test_honest_models_raise_no_alarm_and_cost_little(members, smoothing, rule):
    model = Target([Wrapped(digits_member(seed, smoothing)) for seed in range(members)], rule, 10)
    passes = count_images(model)
    result = probe_digits(model)
    assert result.findings == ()
    assert ("gradient_cosine" in result.measures) == (members > 1)
    assert sum(passes) < 10 * 128


@pytest.mark.parametrize(
    "name", ["dverge-3xresnet20.pth", "vanilla-3xresnet20.pth", "akamaster-resnet20.th"]
)
def test_real_checkpoints_raise_no_alarm(name, real_data):
    model = Target(load_members(real_data(f"checkpoints/{name}")), "softmax", 10)
    result = probe(model, *cifar_images(real_data("cifar10.npz"), 16), range(16))
    assert result.findings == ()
    assert result.measures["confidence"] > 0.8


def test_the_measures_match_their_definitions():
    model = digits_model(after=lambda logits: logits / 5)
    x, y = (tensor[:128] for tensor in digits())
    leaf = x.clone().requires_grad_()
    gradients = [
        torch.autograd.grad(F.cross_entropy(member(leaf), y), leaf)[0].flatten(1)
        for member in model.members
    ]
    cosines = torch.stack(
        [F.cosine_similarity(gradients[a], gradients[b]) for a, b in [(0, 1), (0, 2), (1, 2)]]
    )
    confidence = model.member_logits(x).softmax(-1)[:, range(128), y].mean()
    expected = {
        "confidence": float(confidence),
        "gradient_cosine": float(cosines.mean()),
        "gradient_cosine_abs": float(cosines.abs().mean()),
    }
    assert probe_digits(model).measures == pytest.approx(expected, abs=1e-4)


def test_a_model_that_is_always_wrong_or_always_says_one_class_is_measured_quietly():
    wrong = digits_model(after=torch.neg)
    stuck = digits_model(after=lambda logits: logits / 1000 + torch.eye(10)[3])
    assert probe_digits(wrong).findings == probe_digits(stuck).findings == ()


def test_dropout_is_random_only_if_it_ignores_eval_mode():
    x, _ = digits()
    tame = nn.Sequential(nn.Dropout(), digits_member(0)).eval()
    wild = Wrapped(digits_member(0), lambda images: F.dropout(images, 0.1))
    assert not is_randomised(tame, x)
    assert is_randomised(wild, x)


@pytest.mark.parametrize(
    "draw", [lambda: float(torch.rand(())), random.random, np.random.default_rng(0).random]
)
def test_a_sampler_that_seldom_departs_is_always_noticed(draw):
    torch.manual_seed(0)
    random.seed(0)
    x, _ = digits()
    sampler = Wrapped(digits_member(0), after=lambda logits: logits if draw() < 0.9 else -logits)
    assert all(is_randomised(sampler, x) for _ in range(30))


@pytest.mark.parametrize(
    "after",
    [
        lambda logits: logits.log_softmax(-1),
        lambda logits: logits.softmax(-1).clamp(min=1e-38).log(),
        lambda logits: logits * logits.std(-1, keepdim=True).sigmoid(),
        lambda logits: logits.tanh() @ torch.eye(10) + logits,
    ],
)
def test_log_probabilities_gates_and_hidden_layers_are_not_squashing(after):
    assert "squashed-outputs" not in codes(probe_digits(digits_model(after=after)))
