import math
from itertools import combinations

import numpy as np
import pytest

from defenses.fdt.allocation import partition, weaknesses


def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("members", range(3, 21))
def test_round_robin_is_balanced_and_satisfies_equation_11(members):
    for classes in range(2, 201):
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
