"""The repairs, the sparse norms and the randomised paths, with every tensor on the device."""

from copy import deepcopy

import pytest
import torch

from attacks.contract import Problem
from attacks.curve import CurveAttack
from attacks.triage import Triage
from bench.measure.scoring import Scorer
from tests.attacks.masks import MASKS, Masked
from tests.attacks.support import Wrapped, digits, digits_member
from tests.attacks.test_adapting import PickOne

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


def share_broken(members, attack, eps, norm="linf", rule="softmax"):
    x, y = (tensor[:6].cuda() for tensor in digits())
    scorer = Scorer(deepcopy(members), rule, 10, x)
    problem = Problem(scorer.target, x, y, eps, norm, range(6))
    images = attack.run(problem).images
    problem.threat.check(images, x)
    return (scorer.score(images, y)["predicted"] != y.cpu()).float().mean()


@pytest.mark.parametrize("name", ["`detach`, then a flip", "Rounded features", "One-hot outputs"])
def test_a_mask_is_repaired(name):
    net = digits_member(0)
    assert share_broken([Masked(net[:2], net[2:], MASKS[name])], Triage(0.1), 0.3) > 0.8


@pytest.mark.parametrize("norm", ["l1", "l0"])
def test_the_curve_has_the_sparse_norms(norm):
    assert share_broken([digits_member(0)], CurveAttack(0.05), torch.inf, norm) > 0.8


@pytest.mark.parametrize("stated", [True, False])
def test_a_random_combiner_is_attacked(stated):
    members, rule = [digits_member(0), digits_member(1)], PickOne([0.7, 0.3], stated)
    assert share_broken(members, Triage(0.1, draws=2), 0.3, rule=rule) > 0.8


def test_queries_need_no_gradient():
    class Remote(Wrapped):
        def forward(self, x):
            with torch._C.DisableTorchFunction(), torch.no_grad():
                return self.inner(x)

    assert share_broken([Remote(digits_member(0))], Triage(0.2), 0.4) > 0.8
