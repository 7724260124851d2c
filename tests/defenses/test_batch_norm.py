"""Each cheap form against torch's own second derivative, in float64."""

from contextlib import nullcontext
from copy import deepcopy

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from bench.models.architecture import Architecture
from defenses.batch_norm import ClosedFormBatchNorm, FixedBatchNorm


def resnet():
    return Architecture.find("resnet20-narrow").member((3, 8, 8), 4)


def dense():
    """Without a scale, without running statistics, and of one dimension."""
    bare, untracked = nn.BatchNorm2d(3, affine=False), nn.BatchNorm1d(6, track_running_stats=False)
    return nn.Sequential(
        bare, nn.Flatten(), nn.Linear(192, 6), untracked, nn.Tanh(), nn.Linear(6, 4)
    )


def disturbed(network):
    torch.manual_seed(0)
    member = network().double()
    x = torch.rand(5, 3, 8, 8, dtype=torch.float64, requires_grad=True)
    member(x)
    for weights in member.parameters():
        weights.data += 0.1 * torch.randn_like(weights)
    return member, x


def loss_of_the_gradient(member, x, mode):
    with mode:
        loss = F.cross_entropy(member(x), torch.arange(5) % 4)
    return loss + torch.autograd.grad(loss, x, create_graph=True)[0].square().sum()


def test_fixed_batch_norm_has_the_same_derivative_by_the_image():
    member, x = disturbed(resnet)
    found, expected = (
        torch.autograd.grad(loss_of_the_gradient(member.eval(), x, mode), x)
        for mode in (FixedBatchNorm(), nullcontext())
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("network", [resnet, dense])
def test_the_closed_form_has_the_same_derivatives_and_statistics(network):
    member, x = disturbed(network)

    def outcome(copy, mode):
        loss = loss_of_the_gradient(copy, x, mode)
        return torch.autograd.grad(loss, [x, *copy.parameters()]), copy.state_dict()

    expected = outcome(deepcopy(member), nullcontext())
    torch.testing.assert_close(outcome(member, ClosedFormBatchNorm()), expected)


def test_the_closed_form_takes_fewer_operations():
    member, x = disturbed(resnet)

    def operations(mode):
        with torch.profiler.profile() as profiler:
            loss_of_the_gradient(member, x, mode).backward()
        return sum(event.name == "aten::sum" for event in profiler.events())

    assert operations(ClosedFormBatchNorm()) < operations(nullcontext()) / 10
