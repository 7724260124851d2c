from dataclasses import replace

import pytest
import torch

from attacks.art import stepped
from attacks.contract import Problem
from attacks.gradient import PGD
from attacks.margins import margin
from attacks.spsa import SPSA, SurrogateSPSA
from attacks.target import Target
from attacks.transfer import Transfer, diversify
from attacks.transfer_matrix import PairwiseTransfer
from tests.attacks.support import (
    broken,
    count_images,
    digits_model,
    digits_problem,
    linear_problem,
    propose,
)


def test_spsa_needs_only_outputs_and_keeps_its_queries_small(monkeypatch):
    monkeypatch.setattr(stepped, "_PIXELS_AT_ONCE", 0)
    problem, distance = linear_problem()
    problem = replace(problem, x=problem.x[:20], y=problem.y[:20], batch_size=20)
    problem.model.members[0].register_forward_hook(lambda _, __, z: torch.tensor(z.numpy()))
    sizes = count_images(problem.model)
    assert torch.equal(broken(SPSA(steps=10, samples=600), problem), distance[:20] < problem.eps)
    assert max(sizes) == 20


def test_spsa_passes_through_rounding_that_stops_pgd():
    problem = digits_problem(digits_model(before=lambda x: (x * 255).round() / 255), 20, eps=0.25)
    assert broken(PGD(steps=10, restarts=1), problem).float().mean() < 0.4
    assert broken(SPSA(steps=40), problem).float().mean() > 0.8


def test_the_surrogate_form_never_queries_the_target():
    problem = digits_problem(images=5)
    passes = count_images(problem.model)
    assert not torch.equal(SurrogateSPSA(steps=2).run(problem).images, problem.x)
    assert passes == []


def test_transfer_takes_only_decisions_from_the_target():
    problem = digits_problem(eps=0.2)
    in_grad_mode = []
    problem.model.members[0].register_forward_pre_hook(
        lambda *_: in_grad_mode.append(torch.is_grad_enabled())
    )
    fell = broken(Transfer(steps=10, restarts=1), problem)
    assert fell.float().mean() > 0.5
    assert in_grad_mode == [False] * 5  # four versions, and this test's own scoring


@pytest.mark.parametrize("attack", [SurrogateSPSA(steps=30), Transfer(steps=20, restarts=1)])
def test_transferred_images_go_well_past_the_boundary_of_the_source(attack):
    problem, distance = linear_problem(rule="logits")
    layer = problem.model.members[0][1]
    best = (distance - problem.eps) * (layer.weight[1] - layer.weight[0]).abs().sum()
    reached = margin(problem.model(propose(attack, problem).images), problem.y)
    assert (reached < 0.8 * best)[distance < problem.eps / 2].all()


def test_input_diversity_shrinks_and_pads_when_the_draw_says_so():
    white = torch.ones(2, 3, 20, 40)
    varied = diversify(white, torch.tensor([[0.1, 1.0, 0.0, 0.0], [0.9, 1.0, 0.0, 0.0]]))
    assert varied[0].mean() == pytest.approx(0.81, abs=0.01)
    assert (varied[0, 0, 0, 0], varied[0, 0, -2, -2]) == (0, 1)
    assert torch.equal(varied[1], white[1])


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_the_transfer_matrix_of_linear_members_has_a_closed_form(norm):
    # Two members read separate halves of the image, and the third is the first with more margin.
    weights = torch.zeros(3, 16)
    weights[[0, 2], :8], weights[1, 8:] = 1, 1
    biases = torch.tensor([-3.5, -3.5, -3.2])
    members = []
    for weight, bias in zip(weights, biases, strict=True):
        layer = torch.nn.Linear(16, 2)
        layer.weight.data = torch.stack([weight, 0 * weight])
        layer.bias.data = torch.stack([bias, 0 * bias])
        members.append(torch.nn.Sequential(torch.nn.Flatten(), layer))
    shades = torch.tensor([0.5, 0.52, 0.6])
    x = shades.view(3, 1, 1, 1).expand(3, 1, 4, 4).contiguous()
    eps = 0.11 if norm == "linf" else 0.11 * 8**0.5  # either lowers a member's logit by 0.88
    labels = torch.zeros(3, dtype=torch.long)
    problem = Problem(Target(members, "softmax", 2), x, labels, eps, norm, range(3))
    same_half = weights @ weights.T > 0
    within_reach = 8 * shades + biases[:, None] < 0.88
    assert torch.equal(PairwiseTransfer().fooled(problem), same_half[..., None] & within_reach)
