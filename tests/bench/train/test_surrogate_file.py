"""FDT's surrogate, given as a weights file."""

import shutil

import pytest
import torch
from torch.nn import functional as F

from bench.errors import BenchError, InputError
from bench.models.architecture import ARCHITECTURES
from bench.store.cache import Store
from defenses.fdt.allocation import restore, targets_of
from tests.bench.support import complete, plan, train_units


def save_network(path, seed):
    torch.manual_seed(seed)
    network = ARCHITECTURES["small-cnn"]((1, 8, 8), 10)
    torch.save(network.state_dict(), path)
    return network


def ensemble(path):
    return plan("fdt-hybrid", {"fdt.surrogate": str(path)}).spec


def test_the_file_is_the_surrogate(tmp_path):
    network = save_network(tmp_path / "a.pth", 0)
    store, unit = Store(tmp_path / "runs"), ensemble(tmp_path / "a.pth").weights.needs[0]
    store.layout.create()
    complete([unit], store)
    (surrogate,) = unit.precomputed[0].surrogate.members(store)
    torch.testing.assert_close(surrogate.model.state_dict(), network.state_dict(), rtol=0, atol=0)


def test_x_prime_is_made_for_the_members_images_and_their_partition(tmp_path):
    save_network(tmp_path / "a.pth", 0)
    settings = {"fdt.surrogate": str(tmp_path / "a.pth"), "fdt.attack_step_size": 0.02}
    store, unit = Store(tmp_path / "runs"), train_units("fdt-hybrid", settings)[0]
    needed, data = unit.precomputed[0], unit.setup.training_set()
    complete([needed], store)
    assert len(needed.tensor(store)) == len(data.labels) == 96

    (surrogate,), x = needed.surrogate.members(store), data.images / 255
    x_prime = restore(x, needed.tensor(store), needed.wanted.eps)
    before, after = (
        F.cross_entropy(surrogate(images), targets_of(data, 0), reduction="none")
        for images in (x, x_prime)
    )
    assert (after < before).all()


def test_its_content_decides_and_its_path_does_not(tmp_path):
    save_network(tmp_path / "a.pth", 0)
    first = ensemble(tmp_path / "a.pth")
    moved = ensemble(shutil.copy(tmp_path / "a.pth", tmp_path / "b.pth"))
    assert (moved.weights.key, moved.series) == (first.weights.key, first.series)
    save_network(tmp_path / "a.pth", 1)
    changed = ensemble(tmp_path / "a.pth")
    assert changed.weights.key != first.weights.key
    assert changed.series != first.series


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"no file .*absent\.pth"):
        ensemble(tmp_path / "absent.pth")


def test_a_file_that_is_overwritten_after_planning_is_not_used_under_its_old_key(tmp_path):
    save_network(path := tmp_path / "a.pth", 0)
    units = train_units(init=path, members=1)[0], ensemble(path).weights.needs[0]
    save_network(path, 1)
    for unit in units:
        with pytest.raises(BenchError, match=r"a\.pth changed while the run was under way"):
            complete([unit], Store(tmp_path / "runs"))
