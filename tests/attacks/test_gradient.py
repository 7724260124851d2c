import numpy as np
import pytest
import torch
from art.attacks import EvasionAttack, evasion
from art.estimators.classification import PyTorchClassifier
from torch import nn

from attacks.art.classifier import ArtClassifier
from attacks.art.stepped import SteppedPGD, SteppedSPSA
from attacks.combiners import MeanLogits
from attacks.findings import unconverged
from attacks.gradient import BIM, FGSM, MIM, PGD
from attacks.margins import is_right
from attacks.target import Target
from tests.attacks.support import (
    RULES,
    broken,
    count_images,
    digits_model,
    digits_problem,
    linear_problem,
    stock_art,
)


@pytest.mark.parametrize(("norm", "order", "eps"), [("linf", np.inf, 0.1), ("l2", 2, 0.5)])
@pytest.mark.parametrize(
    ("ours", "theirs", "settings"),
    [
        (FGSM(), evasion.FastGradientMethod, {}),
        (BIM(steps=10), evasion.ProjectedGradientDescent, {"max_iter": 10, "verbose": False}),
        (MIM(steps=10), evasion.MomentumIterativeMethod, {"max_iter": 10, "verbose": False}),
    ],
)
def test_survivors_end_where_stock_art_ends(ours, theirs, settings, norm, order, eps):
    problem = digits_problem(eps=eps, norm=norm)
    stock = stock_art(theirs, problem, norm=order, eps=eps, eps_step=eps / 5, **settings)
    images = ours.run(problem).images
    standing = problem.model.decide(images) == problem.y
    assert 10 < standing.sum() < len(standing)
    assert (problem.model.decide(stock) == problem.y)[standing].all()
    same = (images - stock)[standing].flatten(1).abs().amax(1) < 1e-4
    assert same.float().mean() > 0.9  # a gradient entry near zero can round to either sign


@pytest.mark.filterwarnings("ignore:__array__:DeprecationWarning")  # stock ART's restarts
def test_pgd_is_as_strong_as_stock_art_for_far_fewer_passes():
    problem = digits_problem(images=100, eps=0.13)
    passes = count_images(problem.model)
    np.random.seed(0)  # noqa: NPY002
    settings = {"eps": 0.13, "eps_step": 0.026, "max_iter": 20, "num_random_init": 3}
    stock = stock_art(evasion.ProjectedGradientDescent, problem, verbose=False, **settings)
    stock_passes = sum(passes)
    fell = broken(PGD(steps=20, restarts=3), problem)
    assert fell.sum() >= (problem.model.decide(stock) != problem.y).sum() - 1
    assert sum(passes) - stock_passes < 0.6 * stock_passes


def test_pgd_leaves_the_global_generators_and_the_weights_alone():
    problem = digits_problem(images=10, eps=np.float32(0.1))
    gradients = [None if p.grad is None else p.grad.clone() for p in problem.model.parameters()]
    numpy_state, torch_state = np.random.get_state()[2], torch.get_rng_state()  # noqa: NPY002
    PGD(steps=3).run(problem)
    assert np.random.get_state()[2] == numpy_state  # noqa: NPY002
    assert torch.equal(torch.get_rng_state(), torch_state)
    torch.testing.assert_close([p.grad for p in problem.model.parameters()], gradients)


def test_the_estimator_stays_on_the_device_of_the_images():
    model = Target([nn.Sequential(nn.Flatten(), nn.Linear(4, 3))], "softmax", 3).to("meta")
    x = torch.zeros(2, 1, 2, 2, device="meta")
    classifier = ArtClassifier(model.forward, x, 3)
    assert isinstance(classifier, PyTorchClassifier)
    assert classifier.device == classifier.model(x).device == x.device
    assert all(parameter.is_meta for parameter in model.parameters())


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_confident_images_still_take_a_full_step(norm):
    problem, _ = linear_problem(norm)
    with torch.no_grad():
        lead = problem.model(problem.x).diff().abs().max()
        for parameter in problem.model.parameters():
            parameter *= 75 / lead  # gradients near 1e-33, whose squares underflow
    proposal = FGSM().run(problem)
    moved = (proposal.images - problem.x).flatten(1).norm(np.inf if norm == "linf" else 2, dim=1)
    torch.testing.assert_close(moved, torch.full_like(moved, problem.eps))
    assert proposal.findings == ()


@pytest.mark.parametrize("rule", RULES)
def test_only_a_short_run_is_called_unconverged(rule):
    problem = digits_problem(digits_model(rule), images=200)
    late = {steps: int(PGD(steps=steps).run(problem).late.sum()) for steps in (2, 50)}
    assert unconverged(late[2], len(problem.x)).code == "unconverged"
    assert unconverged(late[50], len(problem.x)) is None


def test_a_few_stragglers_raise_no_alarm():
    assert [unconverged(*totals) for totals in [(0, 0), (2, 10), (10, 1000)]] == [None] * 3


@pytest.mark.parametrize(("offset", "unused"), [(0, 0), (0, -1e9), (1e4, 0)])
def test_a_mistake_counts_once_rounding_cannot_undo_it(offset, unused):
    leads = torch.tensor([[5.00001, 5.0, unused], [5.1, 5.0, unused], [5.0, 5.0, unused]])
    logits = (leads + offset)[None, None]
    logits[0, 0, 0, 0] = logits[0, 0, 0, 1].nextafter(torch.tensor(np.inf))
    right = is_right(logits, torch.ones(3, dtype=torch.long), MeanLogits())
    assert right.tolist() == [[True, False, False]]


def test_averaged_draws_are_not_misled_by_lucky_passes():
    torch.manual_seed(0)
    model = digits_model(draws=8, members=1, after=lambda z: z + 4 * torch.randn_like(z))
    problem = digits_problem(model, eps=0.15)
    mistakes = {}
    for draws in (1, 8):
        images = PGD(steps=15, restarts=1, draws=draws).run(problem).images
        mistakes[draws] = (digits_model(members=1).decide(images) != problem.y).sum()
    assert mistakes[8] > mistakes[1] + 10


def test_our_attacks_are_arts_and_run_through_generate():
    problem, distance = linear_problem()
    for attack in (
        SteppedPGD(problem, 20, 0.2, 2, 0),
        SteppedSPSA(problem, 20, 64, 0.01, 0.01, True),
    ):
        assert isinstance(attack, EvasionAttack)
        images = attack.generate(problem.x[:30].numpy(), problem.y[:30].numpy())
        fell = problem.model.decide(torch.tensor(images)) != problem.y[:30]
        assert torch.equal(fell, distance[:30] < problem.eps)
