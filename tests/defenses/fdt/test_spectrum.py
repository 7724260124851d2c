import numpy as np
import pytest
import torch

from defenses import DEFENSES
from defenses.fdt.spectrum import mix, resolve_thresholds

THRESHOLDS = torch.tensor([1.0, 3.0], dtype=torch.float64)


@pytest.mark.parametrize("shape", [(3, 8, 8), (1, 7, 10), (3, 12, 9)], ids=str)
@pytest.mark.parametrize(
    ("name", "sources"),
    [("fdt-random", "nnx"), ("fdt-target", "aax"), ("fdt-hybrid", "nax"), ("fdt-released", "nna")],
)
def test_each_band_comes_from_its_source_by_numpys_dft(name, sources, shape):
    torch.manual_seed(0)
    images = dict(zip("xna", torch.rand(3, 5, *shape, dtype=torch.float64), strict=True))
    mixed = mix(
        images["x"], DEFENSES[name].bands, THRESHOLDS, noise=images["n"], adversarial=images["a"]
    )
    amplitude = np.abs(np.fft.fft2(images["x"]))
    bands = [amplitude <= 1, (amplitude > 1) & (amplitude <= 3), amplitude > 3]
    for band, source in zip(bands, sources, strict=True):
        assert band.any()
        np.testing.assert_allclose(
            np.fft.fft2(mixed)[band], np.fft.fft2(images[source])[band], atol=1e-9
        )


def test_scattered_noise_has_the_same_power_in_other_places():
    torch.manual_seed(0)
    x, noise = torch.rand(200, 3, 8, 8), torch.randn(200, 3, 8, 8)
    bands, thresholds = ("noise", "noise", "image"), torch.tensor([2.0, 2.0])
    emptied = mix(x, bands, thresholds, noise=0 * noise)
    usual = mix(x, bands, thresholds, noise=noise) - emptied
    scattered = mix(x, bands, thresholds, noise=noise, scatter_noise=True) - emptied
    high = np.abs(np.fft.fft2(x)) > 2.001
    assert scattered.var().item() == pytest.approx(usual.var().item(), rel=0.05)
    assert np.abs(np.fft.fft2(usual))[high].max() < 1e-3
    assert np.abs(np.fft.fft2(scattered))[high].mean() > 1


def test_percentiles_are_those_of_the_training_images():
    torch.manual_seed(0)
    images = torch.randint(256, (50, 3, 8, 8), dtype=torch.uint8)
    amplitudes = np.abs(np.fft.fft2(images.numpy() / 255))
    resolved = resolve_thresholds(("30%", 5.0), images)
    assert resolved.tolist() == pytest.approx([np.percentile(amplitudes, 30), 5.0], rel=1e-3)


def test_the_papers_thresholds_are_cifar10s_7th_and_38th_percentiles(real_data):
    images = torch.from_numpy(np.load(real_data("cifar10.npz"))["x_test"]).permute(0, 3, 1, 2)
    assert resolve_thresholds(("7%", "38%"), images).tolist() == pytest.approx([0.2, 0.8], rel=0.1)


@pytest.mark.parametrize(
    "settings", [{"tau1": 0.9}, {"tau1": "80%", "tau2": "70%"}, {"tau2": "120%"}, {"tau1": -1}]
)
def test_senseless_thresholds_are_refused(settings):
    with pytest.raises(ValueError, match=r"tau1|percentile|negative"):
        DEFENSES["fdt-hybrid"](**settings)
