"""L1 and L0 against their closed forms."""

import math
import sys
from dataclasses import replace

import pyautoattack
import pytest
import torch
from scipy.optimize import brentq
from torch import nn

from attacks.autoattack import APGD
from attacks.contract import Problem
from attacks.curve import CurveAttack
from attacks.target import Target
from attacks.threat import L1
from attacks.triage import Triage
from tests.attacks.support import broken, digits_model, digits_problem


def linear(norm, classes=3, images=30):
    """A linear model, and each image's least change, by taking values greedily within the box."""
    torch.manual_seed(0)
    layer, x = nn.Linear(192, classes).requires_grad_(False), torch.rand(images, 192)
    layer.weight.normal_()
    layer.bias.copy_(-layer.weight.sum(1) / 2 + 20 * torch.eye(classes)[0])
    y, least = layer(x).argmax(1), torch.full((images,), math.inf)
    for rival in range(classes):
        w = layer.weight[rival] - layer.weight[y]
        lead, room = layer(x).amax(1) - layer(x)[:, rival], torch.where(w > 0, 1 - x, x)
        order = (w.abs() * (room if norm == "l0" else 1)).argsort(descending=True)
        gains, room = (w.abs() * room).gather(1, order), room.gather(1, order)
        used = ((lead[:, None] - gains.cumsum(1) + gains) / gains).clamp(0, 1)
        cost = used.ceil().sum(1) if norm == "l0" else (used * room).sum(1)
        least = least.minimum(cost.masked_fill(y == rival, math.inf))
    model = Target([nn.Sequential(nn.Flatten(), layer)], "logits", classes)
    return Problem(model, x.view(-1, 3, 8, 8), y, math.inf, norm, range(images)), least


@pytest.mark.parametrize("norm", ["l1", "l0"])
def test_the_curve_comes_within_two_percent_of_the_least_change(norm):
    problem, least = linear(norm)
    images = CurveAttack().run(problem).images
    found = problem.threat.size(images - problem.x)
    assert (problem.model.decide(images) != problem.y).all()
    assert (found >= least - 1e-4).all()
    assert found.sum() <= 1.02 * least.sum()


@pytest.mark.parametrize(("norm", "eps"), [("l1", 4.5), ("l0", 6)])
def test_triage_breaks_the_images_within_the_budget(norm, eps):
    problem, least = linear(norm)
    fell = broken(Triage(), replace(problem, eps=eps))
    assert 5 < fell.sum() < 25
    assert fell[least <= (0.98 * eps if norm == "l1" else eps)].all()
    assert not fell[least > eps].any()


def test_the_l1_projection_is_the_nearest_point_of_the_ball_and_the_box():
    torch.manual_seed(0)
    x = torch.rand(1, 3, 4, 4)
    change = torch.randn_like(x)

    def shrunk(amount):
        return (x + change.sign() * (change.abs() - amount).clamp(min=0)).clamp(0, 1)

    amount = brentq(lambda amount: float((shrunk(amount) - x).abs().sum()) - 3, 0, 10)
    torch.testing.assert_close(L1(3.0).project(x + change, x), shrunk(amount), rtol=0, atol=1e-4)


def test_autoattack_in_l1_has_the_settings_of_the_librarys_standard_suite():
    problem = digits_problem(digits_model(members=1), images=8, eps=1.5, norm="l1")
    stock = pyautoattack.AutoAttack(problem.model, eps=1.5, norm="L1", seed=problem.seeds[0])
    stock.attacks_to_run, tracer = ["apgd-ce", "apgd-t"], sys.gettrace()
    images, decisions = stock.run_standard_evaluation(problem.x, problem.y)
    sys.settrace(tracer)
    stock_passes = problem.model.passes
    ours = APGD().run(problem).images
    assert 0 < (decisions == problem.y).sum() < len(problem.y)
    torch.testing.assert_close(ours, images, rtol=0, atol=1e-4)
    assert problem.model.passes == pytest.approx(2 * stock_passes, rel=0.02)
