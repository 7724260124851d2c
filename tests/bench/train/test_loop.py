from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torchvision.transforms import functional as transforms

import bench
from bench.preflight.conformance import step_on_meta
from bench.store.cache import Store
from bench.train import compiling, fast_paths
from bench.train.batches import augment, batch_sizes, draw_epoch
from bench.train.loop import Trainer
from bench.train.train_unit import Trained
from defenses import DEFENSES
from defenses.recipe import Recipe
from tests.bench.support import CPU, complete, plan, train_units


def test_bulk_augmentation_is_torchvisions():
    x, recipe = torch.rand(40, 3, 6, 9), Recipe(batch_size=40, crop_padding=2)
    (draw,) = draw_epoch(torch.arange(40), recipe, np.random.default_rng(0), CPU)
    assert [set(column.tolist()) for column in draw.moves.T] == [{*range(5)}, {*range(5)}, {0, 1}]
    for image, found, move in zip(x, augment(x, draw.moves, recipe), draw.moves, strict=True):
        top, left, flip = move.tolist()
        expected = transforms.crop(transforms.pad(image, 2), top, left, 6, 9)
        assert torch.equal(found, transforms.hflip(expected) if flip else expected)


def test_every_image_is_used_and_none_is_left_alone():
    assert [batch_sizes(n, 4) for n in (1, 8, 9, 10)] == [[1], [4, 4], [4, 5], [4, 4, 2]]


def test_the_schedule_is_torchs_multistep():
    optimizer = torch.optim.SGD([torch.zeros(1)], 1e-3)
    schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [100, 150], 0.1)
    for epoch in range(200):
        assert Recipe().lr_at(epoch) == pytest.approx(schedule.get_last_lr()[0])
        optimizer.step()
        schedule.step()


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
def test_the_tuned_loop_follows_a_plain_one(optimizer):
    (unit,) = train_units(members=1, settings={"train.optimizer": optimizer, "train.lr": 1e-3})
    (tuned,), (plain,) = unit.fresh_members(), unit.fresh_members()
    plain.channels_last = False
    plain.to(memory_format=torch.contiguous_format)
    options = {"lr": 1e-3, "weight_decay": 1e-4, "foreach": False}
    stock = {
        "adam": lambda: torch.optim.Adam(plain.parameters(), **options),
        "sgd": lambda: torch.optim.SGD(plain.parameters(), momentum=0.9, **options),
    }[optimizer]()
    trainer = Trainer(unit.trainer_config(), [tuned], CPU)
    batches = map(trainer.batch, trainer.step_inputs(0, None))
    for batch, (loss, _) in zip(batches, trainer.steps(0, None), strict=True):
        expected = F.cross_entropy(plain(batch.x), batch.y)
        stock.zero_grad()
        expected.backward()
        stock.step()
        assert loss.item() == pytest.approx(expected.item(), rel=1e-3)


@pytest.mark.parametrize(
    "speed",
    [
        {"compile": True, "settings": {}},
        {"compile": False, "settings": {"train.precision": "bfloat16"}},
    ],
    ids=["compiled", "bfloat16"],
)
def test_the_optional_fast_paths_follow_the_plain_one(speed, tmp_path):
    if speed["compile"] and not fast_paths.has_compiler():
        pytest.skip("needs a C++ compiler")
    losses = []
    for name, compile, settings in [("plain", False, {}), ("fast", *speed.values())]:
        store = Store(tmp_path / name, log=pytest.fail)  # Falling back would be told.
        units = train_units(members=1, settings={"train.optimizer": "sgd"} | settings)
        complete(units, store, compile=compile)
        losses.append(units[0].header(store).info.losses)
    assert losses[1] == pytest.approx(losses[0], rel=1e-3 if speed["compile"] else 3e-2)


def test_compiling_is_chosen_for_long_training_only(monkeypatch):
    monkeypatch.setattr(fast_paths, "has_compiler", lambda: True)
    compiled = []
    for epochs in (2, 100_000):
        (unit,) = train_units(
            members=1, arch="vgg11", settings={"train.epochs": epochs, "train.images": 0}
        )
        trainer = Trainer(unit.trainer_config(), unit.fresh_members(), CPU)
        fast_paths.speed_up(trainer, None, ours=True)
        compiled.append(isinstance(trainer.callers[0], compiling.CompiledMember))
    assert compiled == [False, True]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return Store(tmp_path_factory.mktemp("runs"))


@pytest.mark.parametrize("name", DEFENSES)
def test_a_step_runs_on_the_meta_device(name, store):
    unit = train_units(name, settings={"train.crop_padding": 1, "train.flip": True})[0]
    complete(unit.needs, store)
    assert "no stray CPU tensor" in step_on_meta(unit, store)


@pytest.mark.parametrize("name", DEFENSES)
def test_an_interrupted_unit_ends_with_the_same_weights(name, store):
    unit = train_units(name, settings={"train.epochs": 3, "train.images": 64})[0]
    complete([unit], store)
    undisturbed = unit.header(store).digest
    unit.path(store).unlink()

    def interrupt(share):
        if share > 0.4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        complete([unit], store, advance=interrupt)
    shares = []
    complete([unit], store, advance=shares.append)
    assert unit.header(store).digest == undisturbed
    assert min(shares) >= 1 / 3


@dataclass(frozen=True)
class Diverging(bench.Defense):
    def loss(self, members, batch):
        return super().loss(members, batch) * (torch.nan if batch.epoch.number == 1 else 1)


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_epoch(store):
    (unit,) = train_units(Diverging, members=1)
    with pytest.raises(bench.BenchError, match=r"non-finite in epoch 2\. Epoch 1 is kept"):
        complete([unit], store)
    header, tensors = store.load(unit.checkpoint(store), Trained)
    assert len(header.info.losses) == 1
    assert all(tensor.isfinite().all() for tensor in tensors.values())
    assert not unit.is_done(store)


def keys(units):
    return [unit.key for unit in units]


def test_members_and_prerequisites_are_shared_where_they_are_the_same():
    vanilla, (dverge,) = train_units(members=5), train_units("dverge")
    assert keys(train_units()) == keys(vanilla[:3]) == keys(dverge.needs)
    three, five = train_units("fdt-hybrid"), train_units("fdt-target", members=5)
    assert keys(three[0].needs) == keys(three[2].needs) == keys(five[4].needs)
    assert three[0].key != train_units("fdt-hybrid", members=5)[0].key
    assert three[0].needs[0].surrogate.key not in keys(vanilla)
    assert not set(keys(vanilla)) & set(keys(train_units(seeds=1)))


def test_the_cost_includes_the_prerequisites(store):
    weights = plan("fdt-released").spec.weights
    complete(weights.needs, store)
    cost, unit = weights.training(store), weights.needs[0]
    needed = [*(unit.warm_start[0] for unit in weights.needs), unit.precomputed[0].surrogate]
    assert (cost.epochs, cost.prerequisite_epochs, cost.steps) == (2, 4, 3 * 2 * 3)
    assert cost.prerequisite_seconds > sum(need.header(store).info.seconds for need in needed)
    assert cost.peak_memory_bytes > 10**8


class RelabelsInPlace(bench.Defense):
    def plan_epoch(self, epoch):
        epoch.data.labels.numpy()[::2] = 0
        return super().plan_epoch(epoch)


class Darkened(bench.Precomputed):
    def per_image(self, data):
        return data.images.zero_()

    def compute(self, surrogate, x, per_image):
        return x


class DarkensInPlace(bench.Defense):
    def precomputed(self, task, epoch):
        return Darkened("same", 1)


@pytest.mark.parametrize("defense", [RelabelsInPlace, DarkensInPlace])
def test_a_write_into_the_training_set_is_refused_and_reaches_nobody_else(defense, store):
    (unit,) = train_units(defense, members=1, settings={"train.images": 0, "train.epochs": 1})
    before = unit.setup.training_set()
    images, labels = before.images.clone(), before.labels.clone()
    with pytest.raises(bench.BenchError, match="wrote into the training set"):
        complete([unit], store)
    after = unit.setup.training_set()
    assert after.images.equal(images)
    assert after.labels.equal(labels)
