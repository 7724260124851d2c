import pickle
from dataclasses import fields

import numpy as np
import pytest
from art.attacks.evasion import DeepFool
from pydantic import TypeAdapter

from attacks.art.by_name import art_attack, art_attack_names
from tests.attacks.support import (
    broken,
    codes,
    digits_model,
    digits_problem,
    linear_problem,
    nan_gradient,
    stock_art,
)

FEW = {"max_iter": 2, "nb_steps": 2, "binary_search_steps": 1, "num_trial": 3, "k": 3, "th": 2}


@pytest.mark.parametrize(("norm", "order"), [("linf", np.inf), ("l2", 2)])
# Where numba is installed, ART has one more attack, which compiles for a minute.
@pytest.mark.parametrize("name", sorted({*art_attack_names()} - {"BrendelBethgeAttack"}))
def test_every_name_runs_quietly_within_the_budget(name, norm, order, capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    kind = art_attack(name)
    settings = {field.name: FEW[field.name] for field in fields(kind) if field.name in FEW}
    problem = digits_problem(digits_model(members=1), images=2, eps=0.2, norm=norm)
    images = TypeAdapter(kind).validate_python(settings).run(problem).images
    assert 0 <= images.min() <= images.max() <= 1
    assert (images - problem.x).flatten(1).norm(order, dim=1).max() <= 0.2 + 1e-6
    assert capfd.readouterr() == ("", "")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_the_budget_and_the_norm_reach_art(norm):
    problem, distance = linear_problem(norm)
    attack = art_attack("ProjectedGradientDescent")(max_iter=5, batch_size=80)
    assert broken(attack, problem).tolist() == (distance < problem.eps).tolist()


def test_an_unbounded_attack_counts_only_within_the_budget():
    problem, distance = linear_problem("l2", "logits")
    assert (problem.model.decide(stock_art(DeepFool, problem, verbose=False)) != problem.y).any()
    fell = broken(art_attack("DeepFool")(epsilon=0.01, batch_size=80), problem)
    assert fell[distance < 0.98 * problem.eps].all()
    assert not fell[distance > problem.eps].any()


def test_nan_gradients_are_reported():
    problem = digits_problem(digits_model(before=nan_gradient), images=3)
    assert codes(art_attack("FastGradientMethod")().run(problem)) == {"nan-gradients"}


def test_settings_are_checked_named_and_survive_pickling():
    kind = art_attack("DeepFool")
    assert (kind().name_suffix(10), kind(batch_size=64, max_iter=200).name_suffix(10)) == ("", "")
    assert kind(max_iter=10).name_suffix(10) == "-short"
    assert pickle.loads(pickle.dumps(kind(max_iter=10))) == kind(max_iter=10)
    with pytest.raises(ValueError, match="iterations"):
        kind(max_iter=-1)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("AutoAttack", "another suite"),
        ("DeepFoll", "no evasion attack"),
        ("importlib", "no evasion attack"),
        ("DPatch", "image classifiers"),
        ("AdversarialPatchPyTorch", "patch"),
        ("LaserAttack", "laser_generator"),
    ],
)
def test_refusals_give_the_reason(name, reason):
    assert name not in art_attack_names()
    with pytest.raises(ValueError, match=reason):
        art_attack(name)
