"""Randomised smoothing against its closed forms."""

import numpy as np
import pytest
import torch
from scipy.stats import binom

import bench
from bench.measure.certify import Smoothing, SmoothingUnit
from reports.sections.certificates import Certificates


@pytest.mark.parametrize(
    ("hits", "samples", "radius"),
    [
        (900, 1000, 1.114483),
        (99_000, 100_000, 2.290000),
        (540, 1000, None),
        (0, 1000, None),
        (1000, 1000, 2.463263),
    ],
)
def test_known_radii(hits, samples, radius):
    found = Smoothing(sigma=0.5, samples=samples).radius(hits)
    assert found == (radius and pytest.approx(0.5 * radius, abs=1e-6))


def linear_case(count):
    """A two-class linear model smooths to itself, and its true radius is margin / ‖w‖."""
    torch.manual_seed(0)
    x, layer = torch.rand(count, 1, 4, 4), torch.nn.Linear(16, 2).requires_grad_(False)
    layer.bias[:] = -layer.weight.sum(1) / 2
    margins = layer(x.flatten(1)).diff()[:, 0]
    model = torch.nn.Sequential(torch.nn.Flatten(), layer)
    return model, (x, (margins > 0).long()), (margins.abs() / layer.weight.diff(dim=0).norm())


def test_radii_exceed_the_true_ones_no_more_often_than_alpha_and_come_close(measure):
    model, data, true = linear_case(300)
    record = measure(Certificates, model, data, sigma=0.3, samples=2000, alpha=0.05)
    found, true = np.array(record.radii, float), true[record.indices].numpy()
    wrong_class = ~np.isnan(found) & np.not_equal(record.predicted, record.labels)
    assert 0 < ((found > true) | wrong_class).sum() <= binom.ppf(0.99, 300, 0.05)
    assert np.nanmedian(found / true) > 0.85
    assert 0 < np.isnan(found).sum() == np.isnan(found[true < 0.15]).sum()
    assert [line.eps for line in record.headlines] == [0, 0.3, 0.6]
    assert record.headlines[1].share == np.mean(found >= 0.3)


def test_neither_the_batch_nor_a_restart_changes_a_certificate(measure, monkeypatch):
    model, data, _ = linear_case(6)
    whole = measure(Certificates, model, data, samples=600)
    made, make = [], SmoothingUnit.make_copies

    def stopping(unit, image, index, numbers, keys):
        if len(numbers) > 200:
            raise torch.OutOfMemoryError
        made.append(index)
        if len(made) == 20:
            raise KeyboardInterrupt
        return make(unit, image, index, numbers, keys)

    monkeypatch.setattr(SmoothingUnit, "make_copies", stopping)
    with pytest.raises(KeyboardInterrupt):
        measure(Certificates, model, data, "again", samples=600)
    assert measure(Certificates, model, data, "again", samples=600).hits == whole.hits
    assert made[20] == whole.indices[3]


class CoinForEachBatch(torch.nn.Module):
    def forward(self, x):
        return torch.randn(2) + 0 * x.flatten(1)[:, :2]


def test_a_model_that_draws_once_for_a_batch_gets_no_certificate_from_luck(measure):
    data = linear_case(8)[1]
    record = measure(Certificates, CoinForEachBatch(), data, samples=100, selection=10)
    assert record.radii == [None] * 8


class VotesOverItsBatch(torch.nn.Module):
    def forward(self, x):
        brightness = (x.mean() - 0.5).expand(len(x))
        return torch.stack([-brightness, brightness], 1)


def test_a_model_that_mixes_its_batch_is_certified_for_an_image_alone(measure):
    x = torch.tensor([0.48, 0.52]).view(2, 1, 1, 1).expand(2, 1, 4, 4)
    record = measure(Certificates, VotesOverItsBatch(), (x, torch.arange(2)), samples=500)
    assert all((radius or 0) <= 4 * 0.02 for radius in record.radii)


def test_too_few_samples_to_certify_anything_are_refused(measure):
    with pytest.raises(bench.InputError, match="9 samples can certify nothing"):
        measure(Certificates, *linear_case(4)[:2], samples=9)
