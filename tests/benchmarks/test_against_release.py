"""The same commands from the last release and from the working tree, in one run.

BENCH_RELEASE names another git revision. On a CPU the ratio is of processor time, which other
work on the machine disturbs less than it does the clock.
"""

import os

import pytest
import torch

from bench.store.reading import read_stores
from tests.benchmarks.commands import check_out, measure

RELEASE = os.environ.get("BENCH_RELEASE", "2be8157")
GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not GPU, reason="needs a CUDA device")


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return check_out(RELEASE, tmp_path_factory.mktemp("release"))


@pytest.fixture
def race(benchmark, record, release, tmp_path):
    """Time a command on both sides, and return the records that each side stored."""

    def run(line, clock="seconds" if GPU else "cpu_seconds"):
        theirs = measure(line, tmp_path / "theirs", release)[clock]
        ours = benchmark.pedantic(measure, (line, tmp_path / "ours"))[clock]
        ratio = round(theirs / ours, 2)
        record(baseline=theirs, ours=ours, ratio=ratio, unit=clock, release=RELEASE)
        return [read_stores([tmp_path / side / "runs"], print) for side in ("theirs", "ours")]

    return run


def test_the_bare_command_against_the_release(race):
    theirs, ours = (
        {model.label: model.weights for model in side.models.values()}
        for side in race("run --device cpu", "cpu_seconds")
    )
    assert ours == theirs


def test_triage_against_the_release(race, real_data):
    weights, data = real_data("checkpoints/dverge-3xresnet20.pth"), real_data("cifar10.npz")
    _, ours = race(f"eval {weights} --dataset {data} --attack triage --eps 0.01 --images 200")
    assert min(result.correct for result in ours.results) <= 49


@needs_gpu
@pytest.mark.parametrize(("defense", "epochs"), [("fdt-hybrid", 20), ("n-fgsm", 10), ("dverge", 2)])
def test_training_against_the_release(defense, epochs, race, real_data):
    data = real_data("cifar10.npz")
    race(f"run --defense {defense} --dataset {data} --epochs {epochs} --attack clean")
