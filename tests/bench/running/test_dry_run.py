from io import StringIO

import pytest
import torch
from rich.console import Console
from torch import nn

from attacks.builtin import ATTACKS
from attacks.contract import Problem
from attacks.target import Target
from bench.config.request import Placement, TrainRequest
from bench.pipeline import Pipeline
from bench.running import dry_run
from bench.running.estimate import timing
from bench.running.estimate.attacking import attack_passes
from bench.running.estimate.training import TrainingTimes
from bench.running.estimate.units import side_by_side
from tests.bench.running.toys import Toy
from tests.bench.support import CPU, run, train_units


@pytest.fixture(autouse=True)
def brief_timings(monkeypatch):
    monkeypatch.setattr(timing, "LONG_ENOUGH", 1e-9)


def listing(out, **fields):
    job = Pipeline(Placement(out, "cpu", dry_run=True), Console(file=(text := StringIO())))
    request = TrainRequest.of(**{"defenses": "vanilla", "attacks": "fgsm"} | fields)
    dry_run.print_plan(job.plan(request, job.choose_preset("smoke")), job)
    return text.getvalue().splitlines()


def line(lines, part):
    (found,) = (text for text in lines if part in text)
    return found


def test_it_tells_cached_from_to_do_and_changes_nothing(tmp_path):
    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    run(tmp_path, members=1)
    before = files()
    lines = listing(tmp_path, members=2, attacks="fgsm,art:DeepFool")
    assert line(lines, "member 1").startswith("cached")
    assert line(lines, "member 2").startswith("to do")
    assert " s  train" in line(lines, "member 2")
    assert "not estimated" in line(lines, "art:DeepFool")
    assert "6 units, 1 cached, 5 to do." in lines
    assert files() == before


def test_it_needs_no_data_and_folds_a_long_plan(tmp_path):
    fields = {"dataset": "cifar10", "data_dir": tmp_path / "data", "seeds": list(range(20))}
    lines = listing(tmp_path / "runs", defenses="vanilla,fdt-hybrid", **fields)
    assert line(lines, "fdt-hybrid (20 ensembles)").endswith("160 units, 160 unknown")
    assert "280 units, 280 unknown." in lines
    assert len(lines) < 10
    assert list(tmp_path.iterdir()) == []


class Unbreakable(nn.Module):
    """Always right, and counts the images that pass."""

    forward_only = with_gradient = 0

    def forward(self, x):
        if x.requires_grad and torch.is_grad_enabled():
            self.with_gradient += len(x)
        else:
            self.forward_only += len(x)
        return torch.arange(5.0, 0, -1) + 0.01 * x.flatten(1)[:, :5]


SMALLER = {"steps": 20, "samples": 16, "queries": 800, "targets": 2, "sizes": (2,), "restarts": 2}


@pytest.mark.parametrize("name", ATTACKS)
def test_pass_counts_are_what_the_attacks_make(name):
    kind, member = ATTACKS[name], Unbreakable()
    attack = kind(**{key: value for key, value in SMALLER.items() if hasattr(kind, key)})
    held_out = [Target([member] * size, "softmax", 5) for size in attack.held_out()]
    x, y = torch.full((1, 1, 8, 8), 0.5), torch.zeros(1, dtype=torch.int64)
    model = Target([member] * 2, "softmax", 5)
    attack.run(Problem(model, x, y, 0.1, attack.norms[0], [0], held_out))
    passes = attack_passes(attack, members=2, classes=5)
    assert member.with_gradient == pytest.approx(passes.gradient, rel=0.1, abs=4)
    assert member.forward_only == pytest.approx(passes.forward, rel=0.1, abs=24)


def test_a_larger_ensemble_is_scaled_by_its_operations():
    def growth(defense):
        return TrainingTimes(CPU)._growth(train_units(defense, members=9)[0])

    assert growth("adp") == pytest.approx(9 / 3, rel=0.01)
    # Between distilling, once for each member, and training, once for each pair.
    assert 1.5 * 9 / 3 < growth("dverge") < (9 * 8) / (3 * 2)


def test_workers_cannot_beat_the_longest_chain():
    units = [first := Toy("a"), Toy("b", (first,)), Toy("c"), Toy("d")]
    times = {unit.key: seconds for unit, seconds in zip(units, [2, 3, 4, 3], strict=True)}
    assert [side_by_side(units, times, at_once) for at_once in (1, 2, 9)] == [12, 6, 5]
