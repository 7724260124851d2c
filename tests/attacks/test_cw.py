import math
from dataclasses import replace

import torch
from art.attacks.evasion import CarliniL2Method

from attacks.cw import CarliniWagner
from tests.attacks.support import digits_model, digits_problem, linear_problem, stock_art


def outcome(images, problem):
    return problem.model.decide(images) != problem.y, (images - problem.x).flatten(1).norm(dim=1)


def test_finds_a_linear_boundary_as_far_as_the_constant_reaches():
    problem, distance = linear_problem("l2", "logits")
    layer = problem.model.members[0][1]
    constant = 0.03
    # ‖δ‖² + c·margin is least at ‖δ‖ = c‖w‖/2, unless the boundary comes first.
    reach = constant * (layer.weight[1] - layer.weight[0]).norm() / 2
    images = CarliniWagner(constant=constant).run(replace(problem, eps=math.inf)).images
    fell, distortion = outcome(images, problem)
    assert 20 < fell.sum() < 70
    assert fell[distance < 0.95 * reach].all()
    assert not fell[distance > 1.5 * reach].any()  # Adam's momentum overshoots a little
    assert (distortion >= distance)[fell].all()
    assert (distortion < distance + 0.02)[fell].all()


def test_is_as_strong_as_arts():
    problem = digits_problem(images=30, eps=math.inf, norm="l2")
    # Black and white pixels hardly move in tanh space, and neither attack would break much.
    grey_model = digits_model(before=lambda x: (x - 0.1) / 0.8)
    problem = replace(problem, model=grey_model, x=0.1 + 0.8 * problem.x)
    settings = {"initial_const": 0.1, "confidence": 0.1, "binary_search_steps": 1, "max_iter": 100}
    stock = stock_art(CarliniL2Method, problem, verbose=False, **settings)
    their_fell, their_distortion = outcome(stock, problem)
    fell, distortion = outcome(CarliniWagner().run(problem).images, problem)
    both = fell & their_fell
    assert both.sum() >= 5
    assert fell.sum() >= their_fell.sum() - 1
    assert distortion[both].mean() < 1.1 * their_distortion[both].mean()


def test_log_probabilities_are_attacked_like_the_logits_behind_them():
    ends = []
    for rule in ("logits", "softmax"):
        problem, _ = linear_problem("l2", rule)
        ends.append(outcome(CarliniWagner(constant=0.03).run(problem).images, problem)[0])
    assert torch.equal(*ends)
