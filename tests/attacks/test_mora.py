from dataclasses import replace

import pytest
import torch
from torch import nn

from attacks.contract import Problem
from attacks.findings import unconverged
from attacks.gradient import PGD
from attacks.mora import MORA, MultiTargetMORA
from attacks.target import Target
from tests.attacks.checkpoints import cifar_images, load_members
from tests.attacks.support import RULES, broken, count_images, digits_model, digits_problem


@pytest.mark.parametrize("rule", RULES)
def test_is_as_strong_as_pgd_and_converges(rule):
    problem = digits_problem(digits_model(rule), images=100)
    proposal = MORA().run(problem)
    fell = problem.model.decide(proposal.images) != problem.y
    assert fell.sum() >= broken(PGD(restarts=1), problem).sum() > 10
    assert unconverged(int(proposal.late.sum()), len(problem.x)) is None


@pytest.mark.parametrize("rule", RULES)
def test_breaks_scaled_logits(rule):
    honest = digits_problem(digits_model(rule), eps=0.15)
    scaled = replace(honest, model=digits_model(rule, after=lambda logits: 1000 * logits))
    assert broken(MORA(steps=20), scaled).sum() >= 0.9 * broken(PGD(restarts=1), honest).sum()


def test_the_targeted_runs_find_a_class_that_starts_far_behind():
    layer = nn.Linear(4, 3)
    layer.weight.data = torch.tensor([[0.0] * 4, [0.1] * 4, [-600.0] * 4])
    layer.bias.data = torch.tensor([0.0, -1.0, 1200 - 235.0])
    model = Target([nn.Sequential(nn.Flatten(), layer)], "logits", 3)
    x = torch.full((8, 1, 2, 2), 0.5)
    problem = Problem(model, x, torch.zeros(8, dtype=torch.long), 0.1, "linf", range(8))
    assert not broken(MultiTargetMORA(steps=10, targets=1), problem).any()
    assert broken(MultiTargetMORA(steps=10), problem).all()


def test_the_multi_target_form_does_not_repeat_the_untargeted_runs():
    problem = digits_problem(images=3, eps=1e-4)
    passes = count_images(problem.model)
    MultiTargetMORA(steps=4).run(problem)
    assert sum(passes) == len(problem.x) * (1 + 9 * (4 + 1))


def test_breaks_images_of_dverges_ensemble_that_pgd_cannot(real_data):
    model = Target(load_members(real_data("checkpoints/dverge-3xresnet20.pth")), "softmax", 10)
    x, y = cifar_images(real_data("cifar10.npz"), 10)
    right = model.decide(x) == y
    problem = Problem(model, x[right], y[right], 0.01, "linf", range(int(right.sum())))
    by_mora = broken(MORA(steps=20, betas=(0.5,)), problem)
    assert by_mora.sum() > broken(PGD(steps=20, restarts=1), problem).sum()
