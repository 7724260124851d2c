"""The step as a GPU would run it: with fixed shapes, and with few waits for the host."""

import math
from dataclasses import replace

import pytest
import torch

from attacks import search
from attacks.builtin import ATTACKS
from attacks.search import Search
from attacks.step import Adam, ascend
from attacks.threat import Linf
from attacks.transfer_matrix import PairwiseTransfer
from tests.attacks.support import count_images, digits_model, digits_problem, propose, short
from tests.replay import recording

SEARCHES = ["bim", "mim", "pgd", "mora", "mora-mt", "triage", "curve", "cw", "spsa"]
QUICK = {
    "pgd": {"steps": 20, "restarts": 2},
    "mora": {"betas": (0.5,)},
    "mora-mt": {"steps": 20, "targets": 2},
    "spsa": {"steps": 20, "samples": 8},
    "spsa-surrogate": {"steps": 20, "samples": 8},
    "transfer": {"steps": 20, "restarts": 1},
    "cw": {"steps": 30},
}


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    monkeypatch.setattr(search, "HOSTS", ())


def problem_for(name, rule="softmax", images=10, members=2):
    attack = ATTACKS[name]
    eps = 0.1 if attack.bounded else math.inf
    return digits_problem(digits_model(rule, members=members), images, eps, attack.norms[0])


@pytest.mark.parametrize("name", ["fgsm", *SEARCHES, "spsa-surrogate", "transfer"])
@pytest.mark.usefixtures("as_on_a_gpu")
def test_the_host_waits_less_than_once_in_four_passes(name):
    problem = problem_for(name, members=1)
    problem = replace(problem, batch_size=2 if name == "fgsm" else 8)
    short(name).run(problem)  # The model is examined once, and that waits.
    passes = count_images(problem.held_out[0] if ATTACKS[name]().held_out() else problem.model)
    with recording(keep=False) as recorded:
        ATTACKS[name](**QUICK.get(name, {})).run(problem)
    assert len(recorded.waits) < 0.25 * len(passes), recorded.waits


def test_the_transfer_matrix_never_waits_between_steps():
    problem = problem_for("pgd")
    with recording(keep=False) as recorded:
        PairwiseTransfer(steps=5).fooled(problem)
    assert len(recorded.waits) == 1


@pytest.mark.parametrize("rule", ["softmax", "vote"])
@pytest.mark.parametrize("name", SEARCHES)
def test_a_recorded_step_replays_on_other_trials(name, rule, monkeypatch):
    """Whatever Python changed between two steps would be missing from the replay."""
    plain, replayed = Search.step, {}

    def step(self, trials, last):
        expected = plain(self, trials, last=last)
        if (shape := (id(self), len(trials.x), last)) not in replayed:
            inputs = trials.at(torch.arange(len(trials.x)))
            with recording() as recorded:
                outputs = plain(self, inputs, last=last)
            assert recorded.waits == []
            replayed[shape] = self, inputs, recorded, outputs
        _, inputs, recorded, outputs = replayed[shape]
        for buffer, values in zip(inputs.tensors(), trials.tensors(), strict=True):
            buffer.copy_(values)
        recorded.replay()
        torch.testing.assert_close(outputs.tensors(), expected.tensors())
        replayed["steps"] = replayed.get("steps", 0) + 1
        return expected

    monkeypatch.setattr(search, "HOSTS", ())
    monkeypatch.setattr(Search, "step", step)
    short(name).run(problem_for(name, rule, images=6))
    assert replayed["steps"] > len(replayed)


@pytest.mark.parametrize("name", SEARCHES)
def test_masking_and_refilling_change_no_image(name, monkeypatch):
    problem = problem_for(name, images=12)
    at_once = propose(short(name), problem).images
    monkeypatch.setattr(search, "HOSTS", ())
    in_turns = propose(short(name), replace(problem, batch_size=5)).images
    torch.testing.assert_close(in_turns, at_once, rtol=0, atol=1e-4)


def test_waiting_trials_take_the_places_of_broken_ones():
    problem = replace(problem_for("pgd", images=100), batch_size=16)
    sizes = count_images(problem.model)
    ATTACKS["pgd"](steps=20).run(problem)
    assert set(sizes[:-21]) == {16}


def test_adam_is_torchs():
    torch.manual_seed(0)
    x = torch.rand(3, 1, 2, 2) / 2 + 0.25
    theirs = x.clone().requires_grad_()
    optimiser = torch.optim.Adam([theirs], 0.01, maximize=True)
    for _ in range(10):
        optimiser.zero_grad()
        (9 * theirs).sin().sum().backward()
        optimiser.step()
    ours = ascend(lambda images: (9 * images).sin().sum(), x, Linf(1.0), Adam(0.01), 10)
    torch.testing.assert_close(ours, theirs.detach())
