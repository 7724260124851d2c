import logging
import sys
from dataclasses import replace

import pyautoattack
import pytest
import torch
from torch import nn

from attacks.autoattack import AutoAttack, Square
from attacks.target import Target
from tests.attacks.support import (
    broken,
    codes,
    count_images,
    digits_member,
    digits_model,
    digits_problem,
    linear_problem,
    random_problem,
    short,
)


def test_the_defaults_give_the_bits_and_the_passes_of_the_standard_suite():
    problem = digits_problem(digits_model(members=1), images=6, eps=0.12)
    passes = count_images(problem.model)
    proposal = AutoAttack().run(problem)
    our_passes = len(passes)
    stock = pyautoattack.AutoAttack(problem.model, eps=0.12, seed=problem.seeds[0])
    tracer = sys.gettrace()
    images, decisions = stock.run_standard_evaluation(problem.x, problem.y)
    sys.settrace(tracer)
    assert 0 < (decisions == problem.y).sum() < len(problem.y)
    assert torch.equal(proposal.images, images)
    assert our_passes == pytest.approx(len(passes) - our_passes, rel=0.01)
    assert proposal.findings == ()


@pytest.mark.parametrize("classes", [2, 3, 4, 9])
def test_survivors_get_through_every_target_of_a_few_classes(classes):
    problem = random_problem((1, 8, 8), classes, 2, "softmax", 1e-5, "linf", images=2)
    attack = AutoAttack(steps=2, queries=2)
    assert attack.run(problem).findings == ()
    assert attack.name_suffix(classes) == ("-reduced-short" if classes < 4 else "-short")
    assert AutoAttack().name_suffix(classes) == ("-reduced" if classes < 4 else "")


@pytest.mark.parametrize("height", [1, 4, 7, 12, 13, 18, 28, 32])
@pytest.mark.parametrize("width", [3, 12, 30])
def test_square_runs_in_l2_on_any_shape(height, width):
    problem = random_problem((1, height, width), 4, 1, "logits", 0.01, "l2", images=2)
    images = AutoAttack(stages=("square",), queries=3).run(problem).images
    assert (images - problem.x).flatten(1).norm(dim=1).max() <= 0.01 + 1e-6


def test_restores_the_tracer_the_generator_and_the_logger(caplog):
    def tracer(*_):
        return None

    problem = digits_problem(digits_model(before=torch.round), images=8)
    before, state = sys.gettrace(), torch.get_rng_state()
    sys.settrace(tracer)
    try:
        with caplog.at_level(logging.DEBUG):
            proposal = short("autoattack").run(problem)
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(before)
    assert torch.equal(torch.get_rng_state(), state)
    assert "zero-gradients" in codes(proposal)
    assert caplog.records == []
    assert logging.getLogger("auto-attack").handlers == []


def test_takes_the_inputs_and_outputs_that_crash_the_library():
    torch.manual_seed(0)
    member = nn.Sequential(nn.Conv2d(3, 5, 8), nn.Flatten()).to(memory_format=torch.channels_last)
    member.register_forward_hook(lambda _, __, logits: logits.bfloat16())
    problem = random_problem((3, 8, 8), 5, 1, "logits", 0.2, "linf")
    model = Target([member], "logits", 5)
    x = problem.x.contiguous(memory_format=torch.channels_last)
    problem = replace(problem, model=model, x=x, y=model.decide(x).int())
    assert broken(short("autoattack"), problem).all()


def optimise(x):
    with torch.enable_grad():
        leaf = x.detach().requires_grad_()
        return x + 0 * torch.autograd.grad(leaf.sum(), leaf)[0]


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"after": lambda logits: logits + torch.randn_like(logits)}, "randomised"),
        ({"after": lambda logits: logits.softmax(-1)}, "probability-outputs"),
        ({"before": optimise}, "dynamic-defense"),
    ],
)
def test_its_checks_become_findings_about_that_model_alone(change, code):
    attack = short("autoattack")
    assert code in codes(attack.run(digits_problem(digits_model("logits", **change), 8)))
    assert attack.run(digits_problem(images=8)).findings == ()


def test_square_beating_the_gradient_stages_is_a_finding():
    problem, distance = linear_problem()
    near = distance < problem.eps / 2
    problem.model.members[0].register_forward_pre_hook(lambda _, inputs: inputs[0].detach())
    problem = replace(problem, x=problem.x[near], y=problem.y[near])
    assert "square-beats-gradients" in codes(AutoAttack().run(problem))


def test_breaks_a_vote_that_its_softmax_would_not():
    """Two timid members outvote a confident one that no attack can move."""
    timid = digits_model("vote", members=2, after=lambda logits: logits / 20)
    stubborn = nn.Sequential(digits_member(2))
    problem = digits_problem(Target([*timid.members, stubborn], "vote", 10), 20, eps=0.25)
    assert broken(AutoAttack(steps=20, targets=2, queries=10), problem).all()


def test_square_alone_needs_no_gradient():
    problem = digits_problem(digits_model(members=1, before=torch.detach), 12, eps=0.25)
    proposal = Square(queries=300).run(problem)
    assert (problem.model.decide(proposal.images) != problem.y).float().mean() > 0.7
    assert proposal.findings == ()
