"""Whole commands, each in a process of its own: wall time and peak memory."""

import pytest
import torch

from tests.benchmarks.commands import measure


def test_the_bare_command(benchmark, record, tmp_path):
    first = benchmark.pedantic(measure, ("run --device cpu", tmp_path))
    again, helping = (measure(line, tmp_path) for line in ("run --device cpu", "--help"))
    # A child's peak starts at its parent's size, which is more than the help needs.
    record(first=first, again=again, help={"seconds": helping["seconds"]})


@pytest.mark.parametrize("defense", ["dverge", "gal", "trs"])
def test_memory_on_cifar10(defense, benchmark, record, real_data, tmp_path):
    """Two full steps of the defenses that hold three ResNet-20 at once."""
    real_data("cifar10.npz")
    line = (
        f"run --defense {defense} --dataset cifar10 --preset paper --device cpu --epochs 1 "
        "--set train.images=256 --attack clean --images 16"
    )
    peak = benchmark.pedantic(measure, (line, tmp_path))["peak_gigabytes"]
    record(peak_gigabytes=peak)
    assert peak < 4


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_the_main_command_on_a_gpu(benchmark, record, real_data, tmp_path):
    real_data("cifar10.npz")
    line = "run --defense fdt-hybrid --dataset cifar10 --device cuda"
    record(**benchmark.pedantic(measure, (line, tmp_path)))
