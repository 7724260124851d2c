"""Three ResNet-20 on CIFAR-10 at the paper's recipe, for each image that a member trains on."""

import time
from functools import partial
from itertools import chain, count, islice

import pytest
import torch

from bench.config.presets import find_preset
from bench.config.request import TrainRequest
from bench.models.tuning import tuned_for_attacks
from bench.plan.trained import plan_training
from bench.train.fast_paths import speed_up
from bench.train.loop import Trainer
from bench.train.precomputed import batch_size
from defenses.dverge import Dverge
from tests.benchmarks import plain
from tests.benchmarks.plain import BATCH
from tests.benchmarks.profiling import where_time_goes

MIDDLE_LAYER = 10  # DVERGE's cost grows with the layer, so both sides take the same
GPU = torch.cuda.is_available()
WARM_UP = 3 if GPU else 1  # A graph is captured in the first step, and checked in the second.
# Steps in a round, and rounds: few where a step of the baseline takes tens of seconds.
EFFORT = {"dverge": (1, 2), "trs": (1, 2), "gal": (1, 5)}


class Ours:
    """The steps that `bench run --preset paper` takes, through the same planning and loop."""

    def __init__(self, name, data, device, opt_in=False, surrogate=None):
        settings = {"train.precision": "bfloat16"} if opt_in else {}
        settings |= {"fdt.surrogate": surrogate} if surrogate else {}
        request = TrainRequest.of(defenses=name, dataset=data, attacks="clean", settings=settings)
        plan = plan_training(request, find_preset("paper"), need_data=True)
        self.unit = unit = plan[0].spec.weights.needs[0]
        self.trainer = trainer = Trainer(unit.trainer_config(), unit.fresh_members(), device)
        speed_up(trainer, opt_in or None, ours=True)
        offsets = torch.zeros_like(trainer.images, dtype=torch.int8) if unit.precomputed else None
        self.steps = chain.from_iterable(trainer.steps(epoch, offsets) for epoch in count())
        self.x_prime_seconds = self.time_x_prime(device) if unit.precomputed else 0.0

    def time_x_prime(self, device):
        """Its share of one step: ten partitions serve 200 epochs of two members an image."""
        needed, size = self.unit.precomputed[0], batch_size(device, self.trainer.images.shape)
        surrogate = tuned_for_attacks(needed.surrogate.fresh_members()[0]).to(device)
        x, targets = self.trainer.images[:size] / 255, self.trainer.labels[:size]
        for _ in range(2):
            started = time.perf_counter()
            needed.wanted.compute(surrogate.requires_grad_(False), x, targets).cpu()
        return (time.perf_counter() - started) / size * BATCH * 10 / (200 * 2)

    def train(self, steps):
        """Joint members take each step together; others take three times as many, alone."""
        steps *= 3 // len(self.trainer.members)
        losses = [loss for loss, _ in islice(self.steps, steps)]
        assert torch.stack(losses).isfinite().all()
        time.sleep(steps * self.x_prime_seconds)
        return steps * BATCH * len(self.trainer.members)


def effort(name):
    steps, rounds = EFFORT.get(name, (2, 9))
    return (steps * 10, 3) if GPU else (steps, rounds)


@pytest.mark.parametrize(
    ("name", "opt_in"),
    [
        *(pytest.param(n, False, id=n) for n in ("vanilla", "adp", "fdt-hybrid", *EFFORT)),
        *(pytest.param(n, True, id=f"{n}-bfloat16-compiled") for n in ("vanilla", "adp") if GPU),
    ],
)
def test_training(name, opt_in, compare, apart, real_data, device, monkeypatch):
    monkeypatch.setattr(Dverge, "draw_layer", lambda *_: MIDDLE_LAYER)
    surrogate = "resnet20" if name == "fdt-hybrid" else None  # The released code's, on both sides.
    ours = Ours(name, real_data("cifar10.npz"), device, opt_in, surrogate)
    loop = name, ours.unit.setup.source, device, MIDDLE_LAYER
    steps, rounds = effort(name)
    started = time.perf_counter()
    ours.train(WARM_UP)
    first_step = round(time.perf_counter() - started, 1)
    apart(plain.train, 1 if GPU or name not in ("dverge", "trs") else 0, *loop)
    compare(
        lambda: apart(plain.train, steps, *loop),
        lambda: ours.train(steps),
        rounds=rounds,
        unit="images",
        notes=lambda: {
            "first_step_seconds": first_step,
            "profile": where_time_goes(lambda: ours.train(1), device),
        },
    )


def test_fdt_hybrid_against_our_vanilla(compare, real_data, device):
    vanilla, fdt = (Ours(n, real_data("cifar10.npz"), device) for n in ("vanilla", "fdt-hybrid"))
    steps, rounds = effort("vanilla")
    for loop in (vanilla, fdt):
        loop.train(WARM_UP)
    compare(lambda: vanilla.train(steps), lambda: fdt.train(steps), rounds=rounds, unit="images")


def test_bfloat16_against_our_float32(compare, real_data, device):
    """Both compiled. A CPU gains only if it has bfloat16 units."""
    full, half = (Ours("vanilla", real_data("cifar10.npz"), device, each) for each in (False, True))
    steps, rounds = effort("vanilla")
    for loop in (full, half):
        loop.train(WARM_UP)
    compare(lambda: full.train(steps), lambda: half.train(steps), rounds=rounds, unit="images")


@pytest.mark.skipif(not GPU, reason="needs a CUDA device")
@pytest.mark.parametrize("name", ["vanilla", "n-fgsm", "dverge", "trs"])
def test_captured_against_plain_steps(name, compare, real_data, device, monkeypatch):
    monkeypatch.setattr(Dverge, "draw_layer", lambda *_: MIDDLE_LAYER)
    plain_steps, captured = (Ours(name, real_data("cifar10.npz"), device) for _ in range(2))
    plain_steps.trainer.take_step = None
    steps, rounds = effort(name)
    for loop in (plain_steps, captured):
        loop.train(WARM_UP)
    assert not captured.trainer.take_step.failed
    sides = (partial(loop.train, steps) for loop in (plain_steps, captured))
    compare(*sides, rounds=rounds, unit="images")
