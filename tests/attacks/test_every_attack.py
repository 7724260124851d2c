import math
import subprocess
import sys
from dataclasses import fields, replace

import pytest
import torch
from pydantic import TypeAdapter, ValidationError

from attacks.builtin import ATTACKS
from tests.attacks.support import (
    RULES,
    SHORT,
    broken,
    codes,
    digits_model,
    digits_problem,
    linear_problem,
    nan_gradient,
    propose,
    random_problem,
    short,
)

WITH_NORMS = [(name, norm) for name, attack in ATTACKS.items() for norm in attack.norms]
WHITE_BOX = [name for name, attack in ATTACKS.items() if not attack.black_box]


@pytest.mark.parametrize(("name", "norm"), WITH_NORMS)
@pytest.mark.parametrize(
    ("shape", "classes", "members", "rule"),
    [
        ((1, 8, 8), 2, 1, "softmax"),
        ((3, 12, 7), 5, 3, "vote"),
        ((3, 4, 9), 200, 2, "logits"),
        ((1, 8, 8), 3, 20, "vote"),
    ],
)
def test_stays_in_budget_and_range(name, norm, shape, classes, members, rule, capfd):
    attack = short(name)
    eps = (2 if norm == "l0" else 0.03) if attack.bounded else math.inf
    problem = random_problem(shape, classes, members, rule, eps, norm)
    before = problem.x.clone()
    proposal = propose(attack, problem)
    images = proposal.images
    assert (images.shape, images.dtype, images.requires_grad) == (before.shape, before.dtype, False)
    assert 0 <= images.min() <= images.max() <= 1
    distance = (images - before).flatten(1).norm(float(norm[1:]), dim=1)
    assert distance.max() <= eps + 1e-6
    assert torch.equal(problem.x, before)
    assert proposal.findings == ()
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(("name", "norm"), [p for p in WITH_NORMS if ATTACKS[p[0]].bounded])
def test_a_budget_of_zero_changes_nothing(name, norm):
    problem = random_problem((1, 8, 8), 4, 2, "softmax", 0.0, norm, images=1)
    assert torch.equal(propose(short(name), problem).images, problem.x)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("norm", ["linf", "l2"])
@pytest.mark.parametrize("name", [name for name in WHITE_BOX if ATTACKS[name].bounded])
def test_breaks_exactly_the_images_near_a_linear_boundary(name, norm, rule):
    problem, distance = linear_problem(norm, rule, members=3)
    quick = {"autoattack": {"steps": 20, "queries": 20}, "apgd": {"steps": 20}}
    attack = ATTACKS[name](**quick.get(name, {}))
    near = distance < problem.eps
    assert 20 < near.sum() < 60
    assert torch.equal(broken(attack, problem), near)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("spsa", {"steps": 30}),
        ("spsa-surrogate", {"steps": 30}),
        ("transfer", {"steps": 15, "restarts": 1}),
    ],
)
def test_black_box_attacks_find_a_linear_boundary_too(name, settings, rule):
    problem, distance = linear_problem(rule=rule)
    fell = broken(ATTACKS[name](**settings), problem)
    assert fell[distance < 0.95 * problem.eps].all()
    assert not fell[distance > problem.eps].any()


@pytest.mark.parametrize("name", [name for name in ATTACKS if ATTACKS[name].batch_independent])
def test_an_image_does_not_depend_on_its_batch(name):
    problem = digits_problem(images=12, norm=ATTACKS[name].norms[0])
    part = replace(problem, x=problem.x[7:], y=problem.y[7:], seeds=problem.seeds[7:])
    whole = propose(short(name), problem).images
    torch.testing.assert_close(propose(short(name), part).images, whole[7:], rtol=0, atol=1e-4)


@pytest.mark.parametrize("name", ["pgd", "mora", "mora-mt", "triage", "spsa", "transfer"])
def test_seeds_decide_the_random_draws(name):
    problem = digits_problem(images=12)
    other = replace(problem, seeds=[seed + 2**62 for seed in problem.seeds])
    assert not torch.equal(propose(short(name), problem).images, propose(short(name), other).images)


@pytest.mark.parametrize("name", [name for name in WHITE_BOX if not ATTACKS[name].adaptive])
def test_nan_gradients_are_reported(name):
    model = digits_model(before=nan_gradient)
    proposal = propose(short(name), digits_problem(model, 8, norm=ATTACKS[name].norms[0]))
    assert "nan-gradients" in codes(proposal)
    assert proposal.images.isfinite().all()


@pytest.mark.parametrize("name", ATTACKS)
def test_runs_without_grad_mode_on_a_detached_randomised_model(name):
    model = digits_model(draws=2, before=lambda x: x.detach() + 0.01 * torch.randn_like(x))
    with torch.no_grad():
        images = propose(short(name), digits_problem(model, 6, norm=ATTACKS[name].norms[0])).images
    assert images.isfinite().all()
    assert not any(module.training for module in model.modules())


@pytest.mark.parametrize("name", ATTACKS)
def test_only_the_standard_settings_carry_the_standard_name(name):
    standard = ATTACKS[name]()
    assert standard.name_suffix(10) == ""
    for field in fields(standard):
        default = getattr(standard, field.name)
        weaker = default[:1] if isinstance(default, tuple) else type(default)(default / 2)
        assert replace(standard, **{field.name: weaker}).name_suffix(10) == "-short", field.name
    if "steps" in SHORT[name]:
        assert not replace(standard, steps=1000).shortened


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("pgd", {"steps": 0}),
        ("pgd", {"step_size": math.nan}),
        ("cw", {"constant": math.inf}),
        ("mora", {"betas": []}),
        ("mora", {"betas": [1.5]}),
        ("spsa", {"samples": 7}),
        ("autoattack", {"stages": ["deepfool"]}),
        ("transfer", {"sizes": [0]}),
    ],
)
def test_bad_settings_are_refused(name, settings):
    with pytest.raises(ValidationError):
        TypeAdapter(ATTACKS[name]).validate_python(settings)


def test_listing_the_attacks_imports_no_attack_library():
    script = (
        "import sys, attacks.builtin, attacks.probe, attacks.transfer_matrix;"
        "sys.exit('art' in sys.modules or 'pyautoattack' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
