"""Captured steps, with recorded operations in place of CUDA graphs, against plain steps."""

import random
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

import bench
from bench.store.cache import Store
from bench.train import captured, fast_paths
from bench.train.loop import Trainer
from defenses import DEFENSES
from tests.bench.support import CPU, complete, train_units
from tests.defenses import plugins
from tests.defenses.support import changing_settings
from tests.replay import RecordedGraphs, recording

# Four full batches and a short one. The rate drops before the last of three epochs.
RECIPE = {
    "train.images": 36,
    "train.batch_size": 8,
    "train.epochs": 3,
    "train.milestones": [0.6],
    "train.crop_padding": 1,
    "train.flip": True,
}
STEPS = 3 * 5


@pytest.fixture
def graphs(monkeypatch):
    recorded = RecordedGraphs()
    monkeypatch.setattr(captured, "Graphs", lambda device: recorded)
    monkeypatch.setattr(fast_paths, "CAPTURING_DEVICES", ("cpu",))
    monkeypatch.setattr(torch, "compile", lambda forward, **_: forward)
    return recorded


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("runs")


def train_both_ways(root, defense, settings=None, compile=None):
    """Return the weights and losses of plain and of captured training, and the messages."""
    unit = train_units(defense, RECIPE | (settings or {}), members=2)[0]
    said, results = [], []
    store = Store(root, said.append)
    complete(unit.needs, store, compile=False)
    for asked in (False, compile):
        complete([unit], store, compile=asked)
        weights = nn.ModuleList(unit.members(store)).state_dict()
        results.append((weights, unit.header(store).info.losses))
        unit.path(store).unlink()
    return *results, said


@pytest.mark.parametrize("name", DEFENSES)
def test_replayed_steps_give_the_weights_of_plain_ones(name, graphs, root):
    plain, replayed, said = train_both_ways(root, name, changing_settings(name))
    assert not said
    torch.testing.assert_close(replayed, plain, rtol=0, atol=0)
    assert graphs.replays + graphs.captures == STEPS
    assert graphs.captures == 4 or (name.startswith("dverge") and graphs.replays > 3)


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [
        ({"train.ema": 0.9}, 1e-6),
        ({"train.optimizer": "sgd"}, 0),
        ({"train.precision": "bfloat16"}, 0),
    ],
)
def test_every_recipe_is_replayed(settings, tolerance, graphs, root):
    plain, replayed, said = train_both_ways(root, "vanilla", settings)
    assert (said, graphs.replays) == ([], STEPS - 4)
    torch.testing.assert_close(replayed, plain, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", DEFENSES)
def test_no_step_waits_for_the_device(name, root):
    unit = train_units(name, RECIPE | changing_settings(name), members=2)[0]
    complete(unit.needs, store := Store(root))
    trainer = Trainer(unit.trainer_config(), unit.fresh_members(), CPU)
    steps = trainer.steps(0, unit.precomputed[0].tensor(store) if unit.precomputed else None)
    next(steps)  # The epoch's plan is made on the host.
    with recording(keep=False) as recorded:
        assert len(list(steps)) == 4
    assert recorded.waits == []


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.steps = 0
        self.register_buffer("mean", torch.zeros(()))


def count(batch):
    batch.extras.steps += 1
    return 1 + (batch.extras.steps > 10)


def rebind(batch):
    batch.extras.mean = 0.9 * batch.extras.mean + 0.1 * batch.x.mean()
    return batch.extras.mean


def move(batch):
    batch.extras.mean.data = batch.extras.mean + 1
    return batch.extras.mean


FACTORS = {
    "epoch": lambda batch: 1 + batch.epoch.number,
    "ramp": lambda batch: 0.1 + batch.faded_in(0.5),
    "choice": lambda batch: 1 + batch.choose(lambda epoch, step: step % 2),
    "late branch": lambda batch: 2 if batch.progress > 0.5 else 1,
    "rare branch": lambda batch: 2 if batch.step == 4 else 1,
    "item": lambda batch: batch.x.mean().item(),
    "numpy": lambda batch: 1 + (np.random.rand() < 0.1),  # noqa: NPY002
    "random": lambda batch: 1 + (random.random() < 0.1),
    "counter": count,
    "rebind": rebind,
    "move": move,
}


@dataclass(frozen=True)
class Scaled(bench.Defense):
    by: str = "epoch"

    def make_extras(self, members, task):
        return Counter()

    def loss(self, members, batch):
        return super().loss(members, batch) * FACTORS[self.by](batch)


@pytest.mark.parametrize(
    ("by", "reason"),
    [
        *((by, None) for by in ("epoch", "ramp", "choice")),
        *((by, "synchronizing") for by in ("late branch", "rare branch", "item")),
        *((by, "random numbers on the host") for by in ("numpy", "random")),
        ("counter", "assigns to extras.steps"),
        *((by, "assigns to extras.mean") for by in ("rebind", "move")),
    ],
)
def test_a_plug_in_is_captured_or_says_why_not(by, reason, graphs, root):
    plain, fast, said = train_both_ways(root, Scaled, {"Scaled.by": by}, compile=True)
    torch.testing.assert_close(fast, plain, rtol=0, atol=0)
    assert [reason in line for line in said] == ([True] if reason else [])
    assert bool(graphs.replays) == (reason is None)


@pytest.mark.parametrize("defense", [plugins.SpectralClipping, plugins.LearnedMixture])
def test_a_plug_ins_own_tensors_are_replayed(defense, graphs, root):
    plain, replayed, said = train_both_ways(root, defense, compile=True)
    assert (said, graphs.replays) == ([], STEPS - 6)
    torch.testing.assert_close(replayed, plain, rtol=0, atol=0)


def test_a_plug_in_is_captured_only_when_asked(graphs, root):
    train_both_ways(root, Scaled)
    assert graphs.captures == 0


def test_a_graph_that_reads_a_stale_batch_is_caught(graphs, root, monkeypatch):
    monkeypatch.setattr(captured.Graph, "__call__", lambda self, _: self.replay() or self.loss)
    plain, fast, said = train_both_ways(root, "vanilla")
    assert ["differ from the plain step" in line for line in said] == [True]
    torch.testing.assert_close(fast, plain, rtol=0, atol=0)
