import numpy as np
import pytest
import torch
from torch import nn

from defenses.fdt.allocation import restore
from defenses.fdt.variants import FdtHybrid, FdtRandom, FdtTarget
from defenses.inputs import Task
from tests.defenses.support import make_batch, make_epoch


def images(count, classes):
    torch.manual_seed(0)
    return 0.4 + 0.2 * torch.rand(count, 1, 8, 8), torch.arange(count) % classes


def plans(defense, classes, members=3):
    x, y = images(20 * classes * (classes - 1), classes)
    epochs = [make_epoch(x, y, classes, members=members, member=m) for m in range(members)]
    return x, y, [defense.plan_epoch(epoch) for epoch in epochs]


@pytest.mark.parametrize("members", [3, 4, 5, 8])
def test_each_image_goes_to_a_bare_majority(members):
    _, _, found = plans(FdtHybrid(), 10, members)
    assert set(torch.cat([plan.indices for plan in found]).bincount().tolist()) == {
        members // 2 + 1
    }


def test_weak_parts_can_be_kept_clean():
    defense = FdtRandom(allocation="round-robin", weak_parts="clean")
    x, y, (plan, *_) = plans(defense, 10)
    changed = (defense.transform(make_batch(x, y, 10, state=plan.state)) != x).flatten(1).any(1)
    assert len(plan.indices) == len(y)
    assert changed.float().mean().item() == pytest.approx(2 / 3)


def test_a_class_that_would_vanish_is_kept_clean():
    _, y, (plan, *_) = plans(FdtHybrid(), 2)
    assert len(plan.indices) == len(y)
    assert torch.equal(plan.state["clean"], y == 0)


def test_the_transform_keeps_high_amplitudes_and_draws_fresh_noise():
    defense = FdtHybrid(sigma=0.05)  # small, so that nothing is clipped
    x, y, (plan, *_) = plans(defense, 4)
    offsets = torch.randint(-127, 128, x.shape, dtype=torch.int8)
    batch = make_batch(x, y, 4, state={**plan.state, "precomputed": offsets})
    first, second = (np.fft.fft2(defense.transform(batch)) for _ in range(2))
    before, adversarial = np.fft.fft2(x), np.fft.fft2(x + offsets * 0.05 / 127)
    amplitude = np.abs(before)
    high, middle = amplitude > 0.801, (amplitude > 0.201) & (amplitude < 0.799)
    np.testing.assert_allclose(first[high], before[high], atol=1e-4)
    np.testing.assert_allclose(first[middle], adversarial[middle], atol=1e-4)
    power = np.mean(np.abs(first - second)[amplitude < 0.199] ** 2)
    assert power == pytest.approx(2 * 64 * 0.05**2, rel=0.1)


@pytest.mark.parametrize(("epochs", "partitions"), [(200, 10), (12, 10), (3, 3)])
def test_the_partition_is_redrawn_ten_times_in_a_run(epochs, partitions):
    task = Task(3, 10, (1, 8, 8), epochs)
    assert len({FdtTarget().precomputed(task, epoch) for epoch in range(epochs)}) == partitions


def test_no_surrogate_is_needed_without_the_attack():
    task = Task(3, 10, (1, 8, 8), 5)
    assert FdtRandom().precomputed(task, 0) is None
    assert FdtHybrid(attack_eps=0).precomputed(task, 0) is None


def test_x_prime_of_a_linear_surrogate_goes_to_the_targets_corner():
    x, y = images(20, 2)
    surrogate = nn.Sequential(nn.Flatten(), nn.Linear(64, 2))
    epoch = make_epoch(x, y, 2)
    wanted = FdtTarget(attack_steps=25).precomputed(epoch.task, 0)
    targets = wanted.per_image(epoch.data)
    adversarial = restore(x, wanted.compute(surrogate, x, targets), 0.05)
    weights = surrogate[1].weight.detach()
    corner = x + 0.05 * (weights[1 - y] - weights[y]).sign().view(x.shape)
    torch.testing.assert_close(adversarial, corner)
