"""What only a GPU can show. `tests/gpu/run` runs these and the benchmarks."""

from unittest.mock import Mock

import pytest
import torch

import bench
from attacks.builtin import ATTACKS
from bench.running import workers
from bench.store.cache import Store
from bench.train import batches, captured
from defenses import DEFENSES
from tests.bench.models.support import by_hand, counts, evaluate, network
from tests.bench.support import complete, row, run, train_units
from tests.defenses.support import changing_settings
from tests.replay import RecordedGraphs

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CUDA = torch.device("cuda", 0)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_every_defense_learns(tmp_path, precision):
    """Two epochs and 24 images leave TRS within noise of the bar, so it has more of both."""
    options = {"epochs": 4, "images": 300, "settings": {"train.precision": precision}}
    frame = run(tmp_path, "all", device="cuda", attack="clean", **options)
    assert set(frame.defense) == set(DEFENSES)
    assert frame.accuracy.min() > 0.7, dict(zip(frame.defense, frame.accuracy, strict=True))


class Shifted(torch.nn.Linear):
    """Its shift is a plain tensor, which `to` does not move."""

    def __init__(self, device):
        super().__init__(64, 10)
        self.shift = torch.full((64,), 0.5, device=device)

    def forward(self, x):
        return super().forward(x.flatten(1) - self.shift)


def test_a_model_is_tried_on_the_device_that_it_will_run_on(tmp_path):
    options = {"preset": "smoke", "attack": "fgsm", "device": "cuda", "out": tmp_path}

    def attack(device):
        return bench.evaluate(Shifted(device), dataset="digits", **options)

    def train(device):
        def shifted(shape, classes):
            return Shifted(device)

        return bench.run("vanilla", arch=shifted, members=1, **options)

    for work in (attack, train):
        with pytest.raises(bench.InputError, match="same device"):
            work("cpu")
        assert "fgsm" in set(work("cuda").attack)


@pytest.mark.parametrize(("home", "device"), [("cpu", "cuda"), ("cuda", "cpu"), ("cuda", "cuda")])
def test_a_live_model_goes_back_to_its_device(tmp_path, home, device):
    model = torch.nn.Sequential(torch.nn.BatchNorm2d(1), network())
    expected = by_hand(model.eval())
    frame = evaluate(model.to(home), tmp_path, device=device, mean=0, std=1)
    assert counts(frame) == pytest.approx(expected, abs=1)
    assert {tensor.device.type for tensor in model.state_dict().values()} == {home}


def test_images_that_stay_on_the_host_train_alike(tmp_path, monkeypatch):
    units, losses = train_units("fdt-hybrid", members=2), []
    monkeypatch.setattr(torch.cuda, "mem_get_info", Mock(return_value=(0, 0)))
    for name in ("device", "host"):
        complete(units, Store(tmp_path / name), CUDA)
        losses.append(units[0].header(Store(tmp_path / name)).info.losses)
        monkeypatch.setattr(batches, "ALWAYS_FITS_BYTES", 6000)  # The images take 6,144.
    assert losses[1] == pytest.approx(losses[0], rel=2e-2)
    torch.cuda.mem_get_info.assert_called()


def test_members_side_by_side_train_as_one_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(workers, "LONG_STEPS", 1)
    monkeypatch.setattr(workers.SharedGpu, "room", lambda self: 2)
    alone, shared = (
        run(tmp_path / str(count), device="cuda", workers=count, images=300) for count in (1, None)
    )
    assert (alone.accuracy - shared.accuracy).abs().max() < 0.05


@pytest.mark.parametrize("name", ["corruptions", "fourier", "certify"])
def test_other_threats_give_what_they_give_on_a_cpu(tmp_path, name):
    if name == "corruptions":
        pytest.importorskip("imagecorruptions")
    run(tmp_path, attack="clean", members=1)
    model = bench.load_ensemble("vanilla", out=tmp_path)
    options = {"dataset": "digits", "preset": "smoke", "attack": name, "images": 3}
    cpu, gpu = (
        bench.evaluate(model, device=device, out=tmp_path / device, **options)
        for device in ("cpu", "cuda")
    )
    assert list(gpu.accuracy) == pytest.approx(list(cpu.accuracy), abs=0.01)


def test_every_attack_finds_what_it_finds_on_a_cpu(tmp_path):
    run(tmp_path, attack="clean")
    torch.save(bench.load_ensemble("vanilla", out=tmp_path).state_dict(), tmp_path / "model.pt")
    options = {"dataset": "digits", "preset": "smoke", "attack": list(ATTACKS), "images": 100}
    cpu, gpu = (
        bench.evaluate(tmp_path / "model.pt", device=device, out=tmp_path / device, **options)
        for device in ("cpu", "cuda")
    )
    assert row(gpu, "clean").correct == row(cpu, "clean").correct
    assert (gpu.correct - cpu.correct).abs().max() <= 5


@pytest.mark.parametrize("compile", [False, True])
def test_training_follows_the_cpu(tmp_path, compile):
    units, losses = train_units(members=1, settings={"train.optimizer": "sgd"}), []
    for name, context in {"cpu": {}, "gpu": {"device": CUDA, "compile": compile}}.items():
        complete(units, Store(tmp_path / name), **context)
        losses.append(units[0].header(Store(tmp_path / name)).info.losses)
    assert losses[1] == pytest.approx(losses[0], rel=2e-2)


@pytest.fixture(params=["recorded", "cuda"])
def graphs(request, monkeypatch):
    """Recorded operations keep CUDA's own rules of devices, and need no graphs from the driver."""
    if request.param == "recorded":
        monkeypatch.setattr(captured, "Graphs", RecordedGraphs)
    elif not torch._C._cuda_getDeviceCount():
        pytest.skip("needs a CUDA driver")


@pytest.mark.parametrize("name", DEFENSES)
def test_every_defense_is_captured_and_follows_its_plain_steps(name, graphs, tmp_path):
    settings = {"train.optimizer": "sgd" if name == "vanilla" else "adam", "train.ema": 0.9}
    unit, losses = train_units(name, settings | changing_settings(name), members=2)[0], []
    store = Store(tmp_path, pytest.fail)  # Falling back would be told.
    complete(unit.needs, store, CUDA, compile=False)
    for compile in (False, None):
        complete([unit], store, CUDA, compile=compile)
        losses.append(unit.header(store).info.losses)
        unit.path(store).unlink()
    assert losses[1] == pytest.approx(losses[0], rel=2e-2)


class Noisy(bench.Defense):
    def transform(self, batch):
        return batch.x + 0.1 * torch.rand(())


class Waiting(bench.Defense):
    def transform(self, batch):
        return batch.x if batch.progress < 0.5 else 1 - batch.x


@pytest.mark.parametrize(("defense", "reason"), [(Noisy, "on the host"), (Waiting, "synchroniz")])
def test_a_plug_in_that_cannot_be_captured_trains_plainly(
    defense, reason, graphs, tmp_path, monkeypatch
):
    monkeypatch.setattr(torch, "compile", lambda forward, **_: forward)
    (unit,), said = train_units(defense, members=1), []
    complete([unit], Store(tmp_path, said.append), CUDA, compile=True)
    assert [reason in line for line in said] == [True]


def test_twenty_members_take_no_more_memory_than_one(tmp_path):
    one, twenty = (
        run(tmp_path / str(size), device="cuda", attack="clean", members=size) for size in (1, 20)
    )
    assert twenty.peak_memory_bytes.item() <= 1.1 * one.peak_memory_bytes.item()
