"""The Fourier heat map against NumPy's transform, and models that hear one frequency."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from attacks import streams
from bench.measure.fourier import FourierUnit, Waves
from reports.sections.fourier import FourierMap


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 7, 7), (3, 33, 50)])
def test_each_cell_is_one_frequency_and_its_mirror_at_the_set_length(shape):
    unit = FourierUnit(SimpleNamespace(facts=SimpleNamespace(shape=shape)), 1, Waves())
    numbers = torch.arange(unit.copies)
    keys = streams.keys_of(numbers.tolist(), "cpu")
    changes = unit.make_copies(torch.full(shape, 0.5), 0, numbers, keys).numpy() - 0.5
    _, height, width = shape
    assert np.linalg.norm(changes, axis=(2, 3)) == pytest.approx((height * width) ** 0.5 / 8, 1e-4)
    for (row, column), number in np.ndenumerate(unit.waves[1].numpy()):
        u, v = unit.axes[0][row], unit.axes[1][column]
        present = np.argwhere(np.abs(np.fft.fft2(changes[number, 0])) > 0.1).tolist()
        assert set(map(tuple, present)) == {(u % height, v % width), (-u % height, -v % width)}
    signs = np.sign(changes[:, :, 0, 0])
    assert len(np.unique(signs, axis=0)) == 2 ** shape[0]


class Hears(torch.nn.Module):
    def __init__(self, u, v):
        super().__init__()
        self.u, self.v = u, v

    def forward(self, x):
        loudness = torch.fft.fft2(x)[:, 0, self.u, self.v].abs() - 2
        return torch.stack([-loudness, loudness], 1)


def test_the_ensemble_and_each_member_err_where_they_listen(measure):
    members = [Hears(1, 2), Hears(1, 2), Hears(0, 3)]
    x = 0.5 + 0.01 * torch.rand(5, 1, 8, 8, generator=torch.Generator().manual_seed(0))
    x[4, 0] += 0.2 * torch.cos(
        torch.arange(8)[:, None] * torch.pi / 4 + torch.arange(8) * torch.pi / 2
    )
    record = measure(FourierMap, members, (x, torch.tensor([0, 0, 0, 0, 1])), rule="vote")

    def erring(wrong):
        return {(record.rows[i], record.columns[j]) for i, j in np.argwhere(np.array(wrong) >= 4)}

    assert erring(record.wrong) == erring(record.members_wrong[0]) == {(1, 2), (-1, -2)}
    assert erring(record.members_wrong[2]) == {(0, 3), (0, -3)}
    assert record.headlines[0].share == pytest.approx(1 - np.sum(record.wrong) / 64 / 5)
    assert record.bands["middle"][record.rows.index(1), record.columns.index(2)]
    assert record.bands["high"][record.rows.index(0), record.columns.index(3)]


class RightThreeTimesInFour(torch.nn.Module):
    def forward(self, x):
        return torch.rand(len(x), 1) * torch.tensor([4, 0]) + torch.tensor([0, 1]) + 0 * x.sum()


def test_a_randomised_model_gets_its_expected_accuracy(measure):
    data = torch.rand(40, 1, 8, 8), (torch.arange(40) == 1).long()
    record = measure(FourierMap, RightThreeTimesInFour(), data)
    assert record.headlines[0].share == pytest.approx(0.74, abs=0.05)
