from dataclasses import replace

import pytest
import torch
from torch import nn

from attacks.combiners import COMBINERS
from attacks.contract import Problem
from attacks.margins import margin, shift_margin
from attacks.mora import MORA
from attacks.target import Target
from attacks.triage import Triage
from tests.attacks.checkpoints import cnn_a
from tests.attacks.support import broken, digits_model, digits_problem, linear_problem


def test_the_shift_margin_has_its_closed_forms():
    torch.manual_seed(0)
    logits, y = 5 * torch.randn(3, 50, 2), torch.randint(2, (50,))
    leads = margin(logits, y)

    def shift(rule, members=slice(None)):
        return shift_margin(logits[members], y, COMBINERS[rule]())

    close = {"atol": 0.01, "rtol": 0}
    torch.testing.assert_close(shift("logits"), leads.mean(0), **close)
    torch.testing.assert_close(shift("vote"), leads.median(0).values, **close)
    torch.testing.assert_close(shift("softmax", slice(1)), leads[0])
    assert ((leads - shift("softmax")).sigmoid().mean(0) - 0.5).abs().max() < 0.005


@pytest.mark.parametrize(
    ("name", "clean", "proved", "published"),
    [("cnn-a-adv", 140, 97, 100), ("cnn-a-mix4", 149, 113, 115)],
)
def test_lands_between_the_proof_and_the_best_published_attack(
    real_data, name, clean, proved, published
):
    member, x, y = cnn_a(real_data(f"checkpoints/{name}.pth"), real_data("cifar10.npz"))
    model = Target([member], "softmax", 10)
    right = model.decide(x) == y
    problem = Problem(model, x[right], y[right], 2 / 255, "linf", range(clean))
    assert right.sum() == clean
    assert proved <= (~broken(Triage(), problem)).sum() <= published
    assert model.passes < 50 * clean


def test_is_as_strong_as_mora_for_a_fraction_of_its_passes():
    ours, moras = (digits_problem(digits_model(), images=100) for _ in range(2))
    assert broken(Triage(), ours).sum() >= broken(MORA(steps=40), moras).sum() - 1
    assert 2 * ours.model.passes < moras.model.passes


class Decoy(nn.Module):
    """Class 1 leads the wrong ones but is out of reach, and hides class 2, which is not."""

    def forward(self, x):
        brightness = x.flatten(1).mean(1) - 0.5
        return torch.stack([0 * brightness, -1 - brightness, 300 * brightness - 29.5], 1)


def test_an_audited_image_that_falls_brings_back_all_that_were_given_up():
    model, x = Target([Decoy()], "logits", 3), torch.full((20, 1, 8, 8), 0.5)
    problem = Problem(model, x, torch.zeros(20, dtype=torch.long), 0.1, "linf", range(20))
    assert not broken(MORA(steps=20), problem).any()
    proposal = Triage().run(problem)
    assert (model.decide(proposal.images) == 2).all()


def test_far_images_cost_one_short_run_and_effort_buys_more():
    problem, _ = linear_problem()
    costs = []
    for effort in (1, 2):
        before = problem.model.passes
        assert not Triage(effort).run(replace(problem, eps=1e-5)).findings
        costs.append((problem.model.passes - before) / len(problem.x))
    assert costs[0] < 20 < costs[1]
