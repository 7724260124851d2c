"""Models that only look robust are broken or flagged, through `bench eval` as a user runs it."""

import pytest

import bench
from tests.bench.support import row, run

MODELS = """
import torch
import bench

class Wrapped(torch.nn.Module):
    def __init__(self, call):
        super().__init__()
        self.ensemble, self.call = bench.load_ensemble("vanilla", out={out!r}), call

    def forward(self, x):
        return self.call(self.ensemble, x)

def honest(): return Wrapped(lambda f, x: f(x))
def probabilities(): return Wrapped(lambda f, x: f(x).softmax(1))
def scaled(): return Wrapped(lambda f, x: 1000 * f(x))
def detached(): return Wrapped(lambda f, x: f(x.detach()))
def rounded(): return Wrapped(lambda f, x: f((x * 255).round() / 255))
def noisy(): return Wrapped(lambda f, x: f(x) + 0.5 * torch.randn(len(x), 10))
def voting():
    def vote(f, x):
        return sum(torch.eye(10)[m(x).argmax(1)] for m in f.members) / len(f.members)
    return Wrapped(vote)
"""


@pytest.fixture(scope="module")
def evaluate(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs")
    run(out, attack="clean", members=2, epochs=4)
    (out / "models.py").write_text(MODELS.format(out=str(out)))

    def evaluate(name, attack="fgsm,bim,mora", **settings):
        settings = {"mora.steps": 20, "mora.betas": 0.5} if "mora" in str(attack) else settings
        options = {"attack": attack, "eps": 0.2, "images": 48, "settings": settings}
        model = f"{out}/models.py:{name}"
        return bench.evaluate(
            model, dataset="digits", preset="paper", out=out, quiet=True, **options
        )

    return evaluate


def test_an_honest_model_raises_no_alarm(evaluate):
    frame = evaluate("honest")
    assert set(frame.warnings) == {""}
    assert row(frame, "worst-case").accuracy < 0.2 < 0.9 < row(frame, "clean").accuracy


def test_probabilities_score_as_the_logits_do(evaluate):
    frame = evaluate("probabilities")
    assert list(frame.correct) == list(evaluate("honest").correct)
    assert set(frame.warnings) == {""}


@pytest.mark.parametrize(
    ("cheat", "warning"),
    [
        ("scaled", "saturated-outputs"),
        ("detached", "zero-gradients"),
        ("rounded", "zero-gradients"),
        ("voting", "zero-gradients"),
    ],
)
def test_a_mask_is_flagged_beside_bim_and_repaired_in_the_worst_case(evaluate, cheat, warning):
    frame = evaluate(cheat)
    assert warning in row(frame, "bim").warnings
    worst = row(frame, "worst-case")
    assert (worst.warnings, row(frame, "clean").warnings) == ("", "")
    assert worst.correct <= row(evaluate("honest"), "worst-case").correct + 2
    assert bool(worst.repairs) == (cheat != "scaled")  # MORA rescales the logits by itself.


def test_scaled_logits_fool_the_papers_attack_but_not_the_worst_case(evaluate):
    honest, scaled = evaluate("honest"), evaluate("scaled")
    assert row(scaled, "bim").correct > row(honest, "bim").correct + 20
    assert row(scaled, "worst-case").correct <= row(honest, "worst-case").correct + 2


def test_output_noise_is_flagged_and_broken(evaluate):
    worst = row(evaluate("noisy", "bim", **{"bim.steps": 10}), "worst-case")
    assert "randomised" in worst.warnings
    assert worst.correct <= row(evaluate("honest"), "bim").correct + 4


def test_a_black_box_that_beats_the_gradients_lowers_the_best_known_accuracy(evaluate):
    frame = evaluate("rounded", "bim,spsa", **{"spsa.steps": 30, "spsa.samples": 32})
    assert "spsa" in row(frame, "bim").best_known_by
    assert row(frame, "worst-case").correct < row(frame, "bim").correct - 10


def test_too_few_steps_are_flagged(evaluate):
    frame = evaluate("honest", "fgsm,bim", **{"bim.steps": 2})
    assert "unconverged" in row(frame, "bim-short").warnings


@pytest.mark.parametrize("cheat", ["honest", "scaled", "detached", "rounded", "voting"])
def test_triage_is_as_strong_as_bim_and_mora(evaluate, cheat):
    triage, theirs = (row(evaluate(cheat, a), "worst-case") for a in ("triage", "fgsm,bim,mora"))
    assert triage.suite == "triage-v1"
    assert triage.warnings == ""
    assert triage.correct <= theirs.correct


def test_without_an_attack_a_given_model_meets_the_adaptive_suite(evaluate):
    frame = evaluate("rounded", None)
    assert list(frame.attack) == ["clean", "worst-case", "triage"]
    assert "straight-through" in row(frame, "worst-case").repairs
