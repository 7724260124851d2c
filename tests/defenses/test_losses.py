"""Each loss against the paper's formula, written again in numpy with hand-made gradients."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.special import softmax
from scipy.stats import entropy
from torch import nn

from defenses import DEFENSES
from defenses.adp import Adp, AdpAt
from defenses.dverge import Dverge, DvergeAt
from defenses.gal import Gal
from defenses.hat import Hat
from defenses.igat import Igat, draw_ranks
from defenses.inputs import Task
from defenses.n_fgsm import NFgsm
from defenses.pgd_at import PgdAt
from defenses.trades import Trades
from defenses.trs import Trs
from defenses.vanilla import GaussianNoise, Vanilla
from tests.defenses.support import make_batch, tanh_networks

CLASSES, IMAGES = 6, 4


class Twin:
    """A numpy copy of one of `tanh_networks`."""

    def __init__(self, network):
        self.w1, self.b1, self.w2, self.b2 = (p.detach().numpy() for p in network.parameters())

    def inner(self, x):
        return x @ self.w1.T + self.b1

    def logits(self, x):
        return np.tanh(self.inner(x)) @ self.w2.T + self.b2

    def probabilities(self, x):
        return softmax(self.logits(x), axis=1)

    def cross_entropy(self, x, y):
        return -np.log(self.probabilities(x)[np.arange(len(y)), y]).mean()

    def back(self, x, by_logits):
        return ((by_logits @ self.w2) / np.cosh(self.inner(x)) ** 2) @ self.w1

    def gradient(self, x, y):
        return self.back(x, self.probabilities(x) - np.eye(CLASSES)[y])


def cosines(twins, x, y):
    units = [
        g / np.linalg.norm(g, axis=1, keepdims=True) for g in (t.gradient(x, y) for t in twins)
    ]
    return np.array([(a * b).sum(1) for a, b in combinations(units, 2)])


def box(candidate, x, eps):
    return np.clip(np.clip(candidate, x - eps, x + eps), 0, 1)


def flat(tensor):
    return tensor.flatten(1).numpy()


@pytest.fixture(params=[2, 4], ids="{} members".format)
def case(request):
    members = tanh_networks(request.param, 9, CLASSES)
    x = torch.rand(IMAGES, 1, 3, 3, dtype=torch.float64)
    batch = make_batch(x, torch.tensor([0, 5, 2, 2]), CLASSES, members=len(members))
    return members, batch, [Twin(member) for member in members], flat(x), batch.y.numpy()


def test_vanilla(case):
    members, batch, twins, x, y = case
    assert Vanilla().loss(members[:1], batch).item() == pytest.approx(twins[0].cross_entropy(x, y))


def test_adp(case):
    members, batch, twins, x, y = case
    p = np.stack([twin.probabilities(x) for twin in twins], axis=1)
    determinants = []
    for predictions, label in zip(p, y, strict=True):
        q = np.delete(predictions, label, axis=1)
        q /= np.linalg.norm(q, axis=1, keepdims=True)
        determinants.append(np.linalg.det(q @ q.T + 1e-6 * np.eye(len(twins))))
    expected = sum(twin.cross_entropy(x, y) for twin in twins)
    expected -= 2 * entropy(p.mean(1), axis=1).mean() + 0.5 * np.log(determinants).mean()
    assert Adp().loss(members, batch).item() == pytest.approx(expected, rel=1e-9)


def test_adp_optimum_has_the_confidence_of_its_theory():
    torch.manual_seed(0)
    members = [nn.Sequential(nn.Flatten(), nn.Linear(1, 10)) for _ in range(3)]
    batch = make_batch(torch.ones(1, 1, 1, 1), torch.tensor([4]), 10)
    optimizer = torch.optim.Adam(nn.ModuleList(members).parameters(), 0.05)
    for _ in range(400):
        optimizer.zero_grad()
        Adp().loss(members, batch).backward()
        optimizer.step()
    theory = brentq(lambda q: 3 / q - 2 * np.log(9 * q / (1 - q)), 0.2, 0.99)
    confidence = np.mean([member(batch.x).softmax(1)[0, 4].item() for member in members])
    assert confidence == pytest.approx(theory, abs=0.02)


def test_gal(case):
    members, batch, twins, x, y = case
    alignment = np.log(np.exp(cosines(twins, x, y)).sum(0)).mean()
    expected = np.mean([twin.cross_entropy(x, y) for twin in twins]) + 0.5 * alignment
    assert Gal().loss(members, batch).item() == pytest.approx(expected, rel=1e-9)


def test_trs(case):
    members, batch, twins, x, y = case

    def size(images, labels):
        return np.mean([(twin.gradient(images, labels) ** 2).sum(1) for twin in twins])

    delta, half = 0.02, IMAGES // 2  # halfway from 0.01 to 0.03
    torch.manual_seed(1)
    start = flat(torch.empty_like(batch.x[half:]).uniform_(-delta, delta))
    rough = box(x[half:] + start, x[half:], delta)
    for _ in range(6):
        nudges = 1e-6 * np.eye(rough.size).reshape(-1, *rough.shape)
        rise = [size(rough + h, y[half:]) - size(rough - h, y[half:]) for h in nudges]
        rough = box(rough + delta / 3 * np.sign(rise).reshape(rough.shape), x[half:], delta)
    smoothness = 2 / 128**2 * size(np.concatenate([x[:half], rough]), y)
    rest = sum(t.cross_entropy(x, y) for t in twins) + 40 * np.abs(cosines(twins, x, y)).mean()

    torch.manual_seed(1)
    loss = Trs().loss(members, batch).item()
    assert loss - rest == pytest.approx(2.5 * smoothness, rel=1e-6)


@pytest.mark.parametrize("layer", [0, 1], ids=["inner layer", "logits"])
def test_dverge(case, layer, monkeypatch):
    members, batch, twins, x, y = case
    targets = flat(batch.another())

    def distil(twin):
        near, velocity = x, 0
        for _ in range(10):
            if layer == 0:
                gradient = (twin.inner(near) - twin.inner(targets)) @ twin.w1
            else:
                gradient = twin.back(near, twin.logits(near) - twin.logits(targets))
            velocity += gradient / np.abs(gradient).sum(1, keepdims=True)
            near = box(near - 0.007 * np.sign(velocity), x, 0.07)
        return near

    expected = sum(a.cross_entropy(distil(b), y) for a in twins for b in twins if a is not b)
    monkeypatch.setattr(Dverge, "draw_layer", lambda *_: layer)
    assert Dverge().loss(members, batch).item() == pytest.approx(expected, rel=1e-9)


def test_pgd_at(case):
    members, batch, (twin, *_), x, y = case
    eps = 8 / 255
    torch.manual_seed(1)
    near = box(x + flat(torch.empty_like(batch.x).uniform_(-eps, eps)), x, eps)
    for _ in range(10):
        near = box(near + eps / 4 * np.sign(twin.gradient(near, y)), x, eps)
    torch.manual_seed(1)
    assert PgdAt().loss(members[:1], batch).item() == pytest.approx(twin.cross_entropy(near, y))


def test_n_fgsm_leaves_the_ball(case):
    members, batch, (twin, *_), x, y = case
    eps = 8 / 255
    torch.manual_seed(1)
    noisy = (x + flat(torch.empty_like(batch.x).uniform_(-2 * eps, 2 * eps))).clip(0, 1)
    stepped = (noisy + eps * np.sign(twin.gradient(noisy, y))).clip(0, 1)
    assert np.abs(stepped - x).max() > 2 * eps
    torch.manual_seed(1)
    assert NFgsm().loss(members[:1], batch).item() == pytest.approx(twin.cross_entropy(stepped, y))


def trades_by_hand(twin, batch, beta):
    x, y = flat(batch.x), batch.y.numpy()
    torch.manual_seed(1)
    near = box(x + 0.001 * flat(torch.randn_like(batch.x)), x, 0.031)
    for _ in range(10):
        gradient = twin.back(near, twin.probabilities(near) - twin.probabilities(x))
        near = box(near + 0.007 * np.sign(gradient), x, 0.031)
    divergence = entropy(twin.probabilities(x), twin.probabilities(near), axis=1).mean()
    torch.manual_seed(1)
    return near, twin.cross_entropy(x, y) + beta * divergence


def test_trades(case):
    members, batch, (twin, *_), *_ = case
    _, expected = trades_by_hand(twin, batch, 6)
    assert Trades().loss(members[:1], batch).item() == pytest.approx(expected, rel=1e-9)


def test_hat_labels_the_doubled_image_by_the_frozen_network(case):
    members, batch, (twin, helper, *_), x, _ = case
    near, expected = trades_by_hand(twin, batch, 2.5)
    expected += 0.5 * twin.cross_entropy(2 * near - x, helper.logits(near).argmax(1))
    loss = Hat().loss(members[:1], replace(batch, frozen=members[1]))
    assert loss.item() == pytest.approx(expected, rel=1e-9)


def pgd_by_hand(twins, batch, steps):
    """On the log of the mean softmax, whose gradient weighs each member by its p(y)."""
    x, y, eps = flat(batch.x), batch.y.numpy(), 8 / 255
    near = box(x + flat(torch.empty_like(batch.x).uniform_(-eps, eps)), x, eps)
    for _ in range(steps):
        gradient = sum(
            twin.probabilities(near)[range(IMAGES), y, None] * twin.gradient(near, y)
            for twin in twins
        )
        near = box(near + 2 / 255 * np.sign(gradient), x, eps)
    return near


def test_adp_at_attacks_the_ensemble(case):
    members, batch, twins, _, y = case
    torch.manual_seed(1)
    near = pgd_by_hand(twins, batch, 10)
    expected = Adp().loss(members, batch).item() + sum(t.cross_entropy(near, y) for t in twins)
    torch.manual_seed(1)
    assert AdpAt().loss(members, batch).item() == pytest.approx(expected, rel=1e-9)


def test_dverge_at_attacks_each_member(case):
    members, batch, twins, _, y = case
    torch.manual_seed(1)
    expected = Dverge().loss(members, batch).item()
    expected += sum(twin.cross_entropy(pgd_by_hand([twin], batch, 10), y) for twin in twins)
    torch.manual_seed(1)
    assert DvergeAt().loss(members, batch).item() == pytest.approx(expected, rel=1e-9)


def test_igat_adds_its_terms_where_the_ensemble_is_wrong(case, monkeypatch):
    members, batch, twins, _, y = case
    for member in members:  # Now the ensemble is right about the images of class 2.
        member[3].bias.data[2] += 3
    members[0][3].bias.data[2] += 9  # Past the cap of 0.99.
    ranks = [1, 0, 1, 0]
    monkeypatch.setattr("defenses.igat.draw_ranks", lambda _: torch.tensor(ranks))
    torch.manual_seed(1)
    near = pgd_by_hand(twins, batch, 20)
    expected = Adp().loss(members, batch).item() + sum(t.cross_entropy(near, y) for t in twins)
    p = np.stack([twin.probabilities(near) for twin in twins], axis=1)
    wrong = np.flatnonzero(p.mean(1).argmax(1) != y)
    assert list(wrong) == [0, 1]
    for i in wrong:
        assigned = -np.log(sorted(p[i, :, y[i]])[ranks[i]])
        confidence = -np.log(1 - np.delete(p[i], y[i], axis=1).max(1).clip(max=0.99)).sum()
        expected += (5 * assigned + 10 * confidence) / IMAGES
    torch.manual_seed(1)
    assert Igat().loss(members, batch).item() == pytest.approx(expected, rel=1e-9)


def test_igat_draws_each_rank_twice_as_often_as_the_one_below():
    torch.manual_seed(0)
    shares = draw_ranks(torch.zeros(4, 100_000)).bincount() / 100_000
    assert shares.tolist() == pytest.approx([1 / 15, 2 / 15, 4 / 15, 8 / 15], abs=0.005)


@pytest.mark.parametrize(
    "defense",
    [Gal(), Trs(lambda_b=1e4, steps=0), Trades(eps=0.3, steps=1)],
    ids=["gal", "trs", "trades"],
)
def test_weight_gradients_agree_with_finite_differences(case, defense):
    members, batch, *_ = case

    def loss():
        torch.manual_seed(1)
        return defense.loss(members if defense.joint else members[1:2], batch)

    weights = members[1][1].weight
    (gradient,) = torch.autograd.grad(loss(), weights)
    for position in [(0, 0), (2, 5), (4, 8)]:
        values = []
        for nudge in (1e-6, -2e-6):
            weights.data[position] += nudge
            values.append(loss().item())
        weights.data[position] += 1e-6
        assert gradient[position].item() == pytest.approx((values[0] - values[1]) / 2e-6, rel=1e-4)


def test_noise_has_the_stated_size_and_reach():
    torch.manual_seed(0)
    batch = make_batch(torch.full((64, 3, 16, 16), 0.5), torch.zeros(64, dtype=torch.int64), 2)
    assert GaussianNoise().transform(batch).std().item() == pytest.approx(0.08, rel=0.02)
    spread = Gal().transform(batch).flatten(1).std(1)
    assert (spread == 0).sum() == 32
    assert spread[spread > 0].mean().item() == pytest.approx(0.045, rel=0.02)


@pytest.mark.parametrize(
    ("name", "members", "classes", "reason"),
    [
        ("adp", 10, 10, "determinant"),
        ("adp", 2, 2, "determinant"),
        *[(name, 1, 10, "at least 2") for name in ("adp", "gal", "trs", "dverge")],
    ],
)
def test_impossible_ensembles_are_refused_with_the_reason(name, members, classes, reason):
    with pytest.raises(ValueError, match=reason):
        DEFENSES[name]().check(Task(members, classes, (1, 8, 8), 1))


@pytest.mark.parametrize(
    "name", ["vanilla", "adp", "gal", "trs", "dverge", "pgd-at", "trades", "igat"]
)
@pytest.mark.parametrize(
    ("images", "classes", "scale", "twins"),
    [(4, 10, 1e4, False), (1, 10, 1, False), (4, 100, 1, False), (4, 10, 1, True)],
    ids=["confident", "batch of one", "100 classes", "identical members"],
)
def test_hard_cases_stay_finite(name, images, classes, scale, twins):
    defense = DEFENSES[name]()
    members = [net.float() for net in tanh_networks(5 if defense.joint else 1, 9, classes)]
    for member in members:
        member[3].weight.data *= scale
        if twins:
            member.load_state_dict(members[0].state_dict())
    x = torch.rand(images, 1, 3, 3)
    y = members[0](x).argmax(1)
    loss = defense.loss(members, make_batch(x, y, classes))
    gradients = torch.autograd.grad(loss, list(nn.ModuleList(members).parameters()))
    assert loss.isfinite()
    assert all(gradient.isfinite().all() for gradient in gradients)
