"""Masked and randomised models fall as far as when a person repairs the attack."""

import math

import pytest
import torch
from torch import nn

from attacks.arc import arc
from attacks.combiners import Combiner
from attacks.contract import Problem
from attacks.curve import CurveAttack
from attacks.gradient import PGD
from attacks.mora import MORA
from attacks.rewiring import Rewiring
from attacks.target import Target
from attacks.triage import Stages, Triage
from bench.measure.scoring import Scorer
from tests.attacks import binarisation
from tests.attacks.masks import MASKS, Masked
from tests.attacks.support import (
    Wrapped,
    broken,
    count_images,
    digits,
    digits_member,
    digits_model,
    digits_problem,
    nan_gradient,
)

pytestmark = pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")


def masked_problem(name, by_hand=False, images=60, eps=0.15):
    net = digits_member(0)
    member = Masked(net[:2], net[2:], MASKS[name], by_hand)
    return digits_problem(Scorer([member], "softmax", 10, digits()[0][:4]).target, images, eps)


@pytest.mark.parametrize("name", MASKS)
def test_triage_gets_past_a_mask_with_no_help(name, monkeypatch):
    monkeypatch.setattr(Stages, "audit", lambda *_: None)  # Queries would break any small model.
    ours, by_hand = (broken(Triage(0.3), masked_problem(name, each)) for each in (False, True))
    assert ours.sum() >= by_hand.sum() - 2 > 5


@pytest.mark.parametrize("name", ["Rounded features", "A fine ripple"])
def test_planted_examples_are_found_behind_a_mask(name):
    net, images = digits_member(0).requires_grad_(False), digits()[0][:5]
    hits = binarisation.found(Triage(), net[:2], net[2:-1], MASKS[name], images, 0.1)
    assert hits == [True] * max(3, len(hits))


def test_mora_gets_past_it_too_and_credits_the_repair():
    problem = masked_problem("A fine ripple")
    proposal = MORA(steps=30, betas=(0.5,)).run(problem)
    fell = problem.model.decide(proposal.images) != problem.y
    assert fell.sum() >= broken(Triage(0.3), masked_problem("A fine ripple", True)).sum() - 2
    assert fell[proposal.repairs["straight-through"]].all()
    assert proposal.repairs["straight-through"].sum() > 0.5 * fell.sum()


@pytest.mark.parametrize("name", ["`no_grad`", "One-hot outputs"])
def test_the_curve_gets_past_it_too(name):
    distances = []
    for by_hand in (False, True):
        problem = masked_problem(name, by_hand, 12, math.inf)
        images = CurveAttack(0.4).run(problem).images
        assert (problem.model.decide(images) != problem.y).all()
        distances.append(problem.threat.size(images - problem.x).mean())
    assert distances[0] < 1.03 * distances[1]


@pytest.mark.parametrize("kind", ["inference_mode", "compiled", "fx", "half"])
def test_a_mask_is_found_however_the_model_is_run(kind):
    net = digits_member(0)
    rounding = Wrapped(net, lambda x: (31 * x).round() / 31)
    member = {
        "inference_mode": lambda: Wrapped(
            nn.Identity(),
            torch.inference_mode()(lambda x: net(torch.from_numpy(x.numpy(force=True)))),
        ),
        "compiled": lambda: torch.compile(rounding, backend="eager"),
        "fx": lambda: torch.fx.symbolic_trace(rounding),
        "half": lambda: Wrapped(nn.Identity(), torch.autocast("cpu")(rounding), torch.Tensor.float),
    }[kind]()
    scorer = Scorer([member], "softmax", 10, digits()[0][:8])
    repairs = Triage(0.2).run(digits_problem(scorer.target, 30, 0.2)).repairs
    assert repairs["straight-through"].sum() > 15


def test_nan_gradients_are_repaired_and_not_reported():
    problem = digits_problem(digits_model(members=1, before=nan_gradient), 30, 0.15)
    proposal = Triage(0.5).run(problem)
    plain = broken(Triage(0.5), digits_problem(digits_model(members=1), 30, 0.15)).sum()
    assert (problem.model.decide(proposal.images) != problem.y).sum() >= plain - 1
    assert proposal.findings == ()


def test_a_model_that_gives_only_scores_is_attacked_by_queries():
    class Remote(nn.Module):
        def forward(self, x):
            with torch._C.DisableTorchFunction(), torch.no_grad():
                return digits_member(0)(x)

    problem = digits_problem(Target([Remote()], "softmax", 10), 30, 0.2)
    proposal = Triage().run(problem)
    white_box = broken(Triage(), digits_problem(digits_model(members=1), 30, 0.2)).sum()
    assert (problem.model.decide(proposal.images) != problem.y).sum() >= white_box - 2
    assert list(proposal.repairs) == ["queries"]


def test_an_ensemble_hidden_in_one_module_shows_its_members():
    members = nn.ModuleList(digits_member(seed) for seed in range(3))
    vote = Wrapped(nn.Identity(), lambda x: sum((99 * m(x)).softmax(1).round() for m in members))
    x = digits()[0][:8]
    _, inner = Rewiring(vote, x, 10).inner_scores(x)
    torch.testing.assert_close(inner, torch.stack([member(x) for member in members]))


def test_sound_networks_need_no_repair():
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 8, 3, padding=1), nn.BatchNorm2d(8), nn.SiLU(inplace=True)
    other = nn.Sequential(*layers, nn.Flatten(), nn.LayerNorm(512), nn.Linear(512, 10)).eval()
    for net in (digits_member(0), other, Wrapped(digits_member(1), after=nn.LogSoftmax(1))):
        rewiring = Rewiring(net, digits()[0][:8], 10)
        assert (rewiring.links, len(rewiring.inner), rewiring.hides_scores) == ({}, 1, False)


class PickOne(Combiner):
    random = True

    def __init__(self, chances, stated):
        super().__init__()
        self.chances, self.stated = torch.tensor(chances), stated

    def forward(self, logits):
        return logits[torch.multinomial(self.chances, 1)[0]]

    def member_chances(self):
        return self.chances if self.stated else None


def opposed_members(stated):
    """Two linear members whose gradients cancel, and either of which a step of 0.1 fools."""
    members = []
    for sign in (1, -1):
        layer = nn.Linear(4, 2)
        layer.weight.data = torch.tensor([[0.0] * 4, [sign] * 4])
        layer.bias.data = torch.tensor([0.35, -2.0 * sign])
        members.append(nn.Sequential(nn.Flatten(), layer))
    model = Target(members, PickOne([0.7, 0.3], stated), 2)
    return Problem(
        model, torch.full((6, 1, 2, 2), 0.5), torch.zeros(6).long(), 0.1, "linf", range(6)
    )


@pytest.mark.parametrize("stated", [True, False])
def test_arc_fools_the_likelier_of_two_linear_members(stated):
    torch.manual_seed(0)
    problem = opposed_members(stated)
    for images in (arc(problem), Triage(0.2).run(problem).images):
        assert problem.model.member_logits(images).argmax(-1).tolist() == [[1] * 6, [0] * 6]


@pytest.mark.parametrize(("stated", "error"), [(True, 1e-6), (False, 0.02)])
def test_a_random_combiner_is_scored_from_one_pass(stated, error):
    torch.manual_seed(0)
    problem = opposed_members(stated)
    scorer = Scorer(problem.model.members, problem.model.combiner, 2, problem.x)
    sizes = count_images(problem.model)
    shares = scorer.score(problem.x + 0.1, problem.y)["shares"].mean(1)
    assert shares.tolist() == pytest.approx([0.3] * 6, abs=error)
    PGD(steps=3, restarts=1).run(problem)
    assert sizes == [6] * 5


def test_the_mean_loss_breaks_what_the_mean_logits_cannot():
    """A rare, loud draw owns the mean logits, and the usual draw is the one that can be fooled."""

    class Loud(nn.Module):
        def forward(self, x):
            shade = x.flatten(1).mean(1) - 0.5
            lead = torch.where(torch.rand(len(x)) < 0.25, 100 + 300 * shade, 0.9 - 10 * shade)
            return torch.stack([lead, 0 * lead], 1)

    torch.manual_seed(0)
    x, y = torch.full((4, 1, 8, 8), 0.5), torch.zeros(4).long()
    problem = Problem(Target([Loud()], "logits", 2, noisy=True), x, y, 0.1, "linf", range(4))
    assert (PGD(steps=10, restarts=1).run(problem).images.mean((1, 2, 3)) < 0.59).all()
    assert (Triage(0.2).run(problem).images.mean((1, 2, 3)) > 0.59).all()
