import math
from dataclasses import replace

import pytest
import torch

from attacks.curve import CurveAttack
from tests.attacks.support import digits_model, digits_problem, linear_problem


@pytest.mark.parametrize(("norm", "rule"), [("linf", "vote"), ("l2", "softmax")])
def test_finds_the_distance_to_a_linear_boundary(norm, rule):
    problem, exact = linear_problem(norm, rule, members=3)
    images = CurveAttack(effort=0.5).run(replace(problem, eps=math.inf)).images
    assert (problem.model.decide(images) != problem.y).all()
    torch.testing.assert_close(problem.threat.size(images - problem.x), exact, rtol=0.01, atol=1e-4)


def test_an_image_that_never_breaks_comes_back_unchanged():
    problem = digits_problem(digits_model(after=lambda logits: 0 * logits), eps=math.inf)
    assert len(problem.x)
    assert torch.equal(CurveAttack(effort=0.1).run(problem).images, problem.x)
