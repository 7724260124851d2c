"""What only a GPU can show. `tests/gpu/run` runs these and the benchmarks."""

import pytest
import torch

import bench
from attacks.builtin import ATTACKS
from bench.store.cache import Store
from defenses import DEFENSES
from tests.bench.support import complete, row, run, train_units

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
CUDA = torch.device("cuda", 0)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_every_defense_learns(tmp_path, precision):
    frame = run(
        tmp_path, "all", device="cuda", attack="clean", settings={"train.precision": precision}
    )
    assert set(frame.defense) == set(DEFENSES)
    assert frame.accuracy.min() > 0.7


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


def test_twenty_members_take_no_more_memory_than_one(tmp_path):
    one, twenty = (
        run(tmp_path / str(size), device="cuda", attack="clean", members=size) for size in (1, 20)
    )
    assert twenty.peak_memory_bytes.item() <= 1.1 * one.peak_memory_bytes.item()
