import math
import tracemalloc
from itertools import combinations

import numpy as np
import pytest
import torch

from defenses import DEFENSES
from defenses.fdt import allocation
from defenses.fdt.allocation import partition
from tests.defenses.support import make_epoch


def rng():
    return np.random.default_rng(0)


def weaknesses(members, classes, scheme, rng):
    """Entry (m, j, h) for every direction."""
    labels, targets = np.nonzero(1 - np.eye(classes))
    weak = np.zeros((members, classes, classes), dtype=bool)
    weak[:, labels, targets] = allocation.weaknesses(labels, targets, members, classes, scheme, rng)
    return weak


def test_uniform_deals_some_directions_as_one_draw_for_all_of_them_would():
    dealt = rng().random((6 * 5, 5)).argsort(1)[:, :2].reshape(6, 5, 2)
    labels, offsets = np.array([5, 0, 3, 3, 0]), np.array([4, 1, 2, 2, 3])
    weak = allocation.weaknesses(labels, (labels + offsets + 1) % 6, 5, 6, "uniform", rng())
    assert [set(np.flatnonzero(image)) for image in weak.T] == list(
        map(set, dealt[labels, offsets])
    )


@pytest.mark.parametrize("scheme", ["round-robin", "uniform"])
def test_memory_follows_the_images_and_not_the_pairs_of_classes(scheme):
    epoch = make_epoch(torch.zeros(300, 1, 2, 2), torch.arange(300) * 33, 10_000, member=0)
    tracemalloc.start()
    DEFENSES["fdt-hybrid"](allocation=scheme).plan_epoch(epoch)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7


@pytest.mark.parametrize("members", range(3, 21))
def test_round_robin_is_balanced_and_satisfies_equation_11(members):
    for classes in [*range(2, 41), 100, 200]:
        weak = weaknesses(members, classes, "round-robin", rng())
        copies = weak.sum(0)
        # A direction that is weak in fewer than ⌈M/2⌉ members is in no such group's intersection.
        assert (copies == (math.ceil(members / 2) - 1) * (1 - np.eye(classes))).all()
        assert np.ptp(weak.sum((1, 2))) <= 1


@pytest.mark.parametrize("scheme", ["round-robin", "uniform"])
@pytest.mark.parametrize("members", range(3, 9))
def test_equation_11_as_the_paper_writes_it(members, scheme):
    sets = [set(map(tuple, np.argwhere(w))) for w in weaknesses(members, 6, scheme, rng())]
    assert sum(map(len, sets)) == 30 * (math.ceil(members / 2) - 1)
    for group in combinations(sets, math.ceil(members / 2)):
        assert 1 - len(set.intersection(*group)) / max(map(len, group)) == 1


def test_uniform_is_not_round_robin():
    assert (weaknesses(5, 10, "uniform", rng()) != weaknesses(5, 10, "round-robin", rng())).any()


@pytest.mark.parametrize(("members", "scheme"), [(1, "round-robin"), (2, "uniform"), (5, "none")])
def test_under_three_members_or_without_allocation_nothing_is_weak(members, scheme):
    assert not weaknesses(members, 10, scheme, rng()).any()


@pytest.mark.parametrize(("classes", "images"), [(2, 11), (10, 500), (200, 1000)])
def test_each_class_is_cut_into_equal_parts_for_the_other_classes(classes, images):
    labels = rng().integers(classes, size=images)
    targets = partition(labels, classes, rng())
    for label in np.unique(labels):
        parts = np.bincount(targets[labels == label], minlength=classes)
        assert parts[label] == 0
        assert np.ptp(np.delete(parts, label)) <= 1
