"""The stand-in for CUDA graphs must have their faults, or the tests that use it prove nothing."""

import pytest
import torch

from tests.replay import RecordedGraphs, recording


def test_a_replay_reads_new_values_from_tensors_and_old_ones_from_python():
    x, total, scale = torch.ones(3), torch.zeros(3), [2]

    def step():
        leaf = x.detach().requires_grad_()
        total.add_(*torch.autograd.grad(scale[0] * leaf.square().sum(), leaf))

    replay = RecordedGraphs().capture(step)
    x.fill_(10)
    scale[0] = 100
    replay()
    assert total.tolist() == [4 + 40] * 3


@pytest.mark.parametrize(
    "wait",
    [
        lambda x: x.sum().item(),
        lambda x: bool(x.any()),
        lambda x: x[x > 0],
        lambda x: x.nonzero(),
        lambda x: x.tolist(),
        lambda x: x.numpy(),
        lambda x: x + torch.tensor([1, 2]),
    ],
)
def test_a_wait_is_counted(wait):
    x = torch.ones(2)
    with recording(keep=False) as recorded:
        x[torch.arange(2)].mul(2).where(x > 0, 0)
        assert not recorded.waits
        wait(x)
    assert len(recorded.waits) == 1
