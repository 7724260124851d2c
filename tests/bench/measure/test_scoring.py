"""What is scored is the model as it answers one query, whatever an attack does to it."""

import threading

import pytest
import torch
from torch import nn

import bench
from bench.measure import chunked
from bench.measure.scoring import Scorer, expected_accuracies
from bench.store.cache import Store
from bench.store.reading import read_stores
from tests.attacks.support import Wrapped, linear_problem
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
def through_numpy(): return Wrapped(lambda f, x: f(torch.from_numpy(x.numpy().copy())))
def rounded(): return Wrapped(lambda f, x: f((x * 255).round() / 255))
def lying():
    return Wrapped(lambda f, x: f(x) * torch.where(torch.rand(len(x), 1) < 0.75, 1.0, -1.0))
"""


@pytest.fixture(scope="module")
def evaluate(tmp_path_factory):
    out = tmp_path_factory.mktemp("runs")
    run(out, attack="clean", members=1, epochs=4)
    (out / "models.py").write_text(MODELS.format(out=str(out)))

    def evaluate(name, attack, images=100):
        options = {"dataset": "digits", "preset": "smoke", "eps": 0.2, "quiet": True}
        model = f"{out}/models.py:{name}"
        return bench.evaluate(model, attack=attack, images=images, out=out, **options)

    return evaluate


class Nothing(bench.Attack):
    def run(self, problem):
        return problem.x


class TrainMode(bench.Attack):
    def run(self, problem):
        problem.model.train()
        return problem.x


class TouchesWeights(bench.Attack):
    def run(self, problem):
        for weights in problem.model.parameters():
            weights.data.zero_()
        return problem.x


def test_a_model_that_lies_one_time_in_four_scores_three_quarters_of_its_accuracy(evaluate):
    honest = row(evaluate("honest", "clean"), "clean").accuracy
    frame = evaluate("lying", [Nothing, TrainMode])
    assert list(frame.accuracy) == pytest.approx([0.75 * honest] * 4, abs=0.025)
    assert all("randomised" in warnings for warnings in frame.warnings)


def test_the_worst_of_many_equal_attacks_is_not_lowered_by_luck():
    class Coin(nn.Module):
        def forward(self, x):
            return torch.randn(len(x), 2)

    torch.manual_seed(0)
    x, y = torch.zeros(400, 1, 2, 2), torch.zeros(400, dtype=torch.int64)
    scorer = Scorer([Coin()], "softmax", 2, x)
    shares = expected_accuracies([scorer.score(x, y) for _ in range(8)])
    assert sum(shares) / 400 == pytest.approx(0.5, abs=0.015)


@pytest.mark.parametrize("name", ["through_numpy", "rounded"])
def test_without_gradients_only_the_clean_and_black_box_rows_count(evaluate, name):
    frame, honest = evaluate(name, "fgsm,spsa", 20), evaluate("honest", "fgsm,spsa", 20)
    assert row(frame, "clean").correct == row(honest, "clean").correct
    assert row(frame, "spsa-short").correct <= row(honest, "spsa-short").correct + 2
    meaningless = frame[frame.warnings.str.contains("no-gradient")]
    assert list(meaningless.attack) == ["fgsm"]
    assert "no-gradient" in row(evaluate(name, "fgsm", 20), "worst-case").warnings


def with_dropout(shape, classes):
    hidden = [nn.Linear(64, 64), nn.BatchNorm1d(64), nn.ReLU(), nn.Dropout(0.8)]
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(64, classes))


def that_cannot_be_copied(shape, classes):
    network = with_dropout(shape, classes)
    network.lock = threading.Lock()
    return network


@pytest.mark.parametrize("arch", [None, with_dropout, that_cannot_be_copied])
def test_an_attack_cannot_change_the_model_that_is_scored(tmp_path, arch):
    frame = run(tmp_path, arch=arch, members=1, attack=[TrainMode, TouchesWeights], images=100)
    assert set(frame.correct) == {row(frame, "clean").correct}
    assert row(frame, "clean").correct > 50


def test_saving_all_images_writes_them_about_once(tmp_path, monkeypatch):
    written, save = [], Store.save

    def noted(self, path, tensors, info):
        written.append(sum(t.nbytes for name, t in tensors.items() if "kept_images" in name))
        save(self, path, tensors, info)

    monkeypatch.setattr(Store, "save", noted)
    monkeypatch.setattr(chunked, "chunk_size", lambda *_: 4)
    monkeypatch.setattr(chunked, "CHECKPOINT_BYTES_PER_SECOND", 1024)
    frame = run(tmp_path, members=1, eps=0.5, images=200, save_adversarial=True)
    broken = row(frame, "clean").correct - row(frame, "fgsm").correct
    assert 100 * 256 < broken * 256 <= sum(written) < 2 * broken * 256


def test_a_randomised_models_curve_is_where_most_draws_are_wrong(tmp_path):
    """Under even noise, that is the boundary of the linear model behind it."""
    problem, exact = linear_problem()
    model = Wrapped(problem.model.members[0], lambda x: x + 0.03 * torch.randn_like(x))
    data, settings = (problem.x[:30], problem.y[:30]), {"curve.effort": 0.3}
    bench.evaluate(model, dataset=data, attack="curve", settings=settings, out=tmp_path, quiet=True)
    (curve,) = (result for result in read_stores(tmp_path).results if result.distances)
    assert None not in curve.distances
    assert (torch.tensor(curve.distances) - exact[:30]).abs().mean() < 0.1 * exact[:30].mean()
