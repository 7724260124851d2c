"""Corruptions from files in the official layout, and from the library."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import bench
from attacks import streams
from bench.measure import corruptions
from bench.measure.corruptions import KINDS, Corruptions, GeneratedUnit
from reports.sections.corruptions import CorruptionScores

IMAGES = 20


class ReadsCorner(torch.nn.Module):
    def forward(self, x):
        return -(255 * x[:, 0, 0, :1] - torch.arange(10)).abs()


@pytest.fixture
def cifar(tmp_path, monkeypatch):
    """A small CIFAR-10-C, whose images show their class in a corner until they are spoilt.

    Corruption k at severity s spoils the first k + s - 1 images.
    """
    monkeypatch.setattr(corruptions, "TEST_IMAGES", IMAGES)
    x = np.random.default_rng(0).integers(256, size=(IMAGES, 32, 32, 3), dtype=np.uint8)
    x[:, 0, 0, 0] = y = np.arange(IMAGES) % 10
    np.savez(tmp_path / "cifar10.npz", x_train=x, y_train=y, x_test=x, y_test=y)
    (folder := tmp_path / "CIFAR-10-C").mkdir()
    np.save(folder / "labels.npy", np.tile(y, 5).astype(np.uint8))
    for k, kind in enumerate(KINDS):
        levels = np.stack([x] * 5)
        for level, images in enumerate(levels):
            images[: k + level, 0, 0, 0] = (y[: k + level] + 1) % 10
        np.save(folder / f"{kind}.npy", np.concatenate(levels))
    return folder


@pytest.fixture
def score(measure, tmp_path):
    def score(options=None, **settings):
        options = {"data_dir": tmp_path} | (options or {})
        return measure(CorruptionScores, ReadsCorner(), "cifar10", options=options, **settings)

    return score


def test_official_files_are_scored_and_measured_again_when_they_change(cifar, score):
    record = score()
    assert record.right == {
        kind: [IMAGES - k - level for level in range(5)] for k, kind in enumerate(KINDS)
    }
    assert (record.headlines[0].attack, record.headlines[0].share) == (
        "corruptions (CIFAR-10-C)",
        0.55,
    )
    assert "corruptions.source=official" in record.command
    assert score().provenance.created == record.provenance.created

    (cifar / "fog.npy").write_bytes((cifar / "shot_noise.npy").read_bytes())
    again = score()
    assert again.right["fog"] == record.right["shot_noise"]
    assert (again.id, again.revision == record.revision) == (record.id, False)


def swapped_within_a_class(images):
    images[[3, 13]] = images[[13, 3]]
    return images


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("labels", lambda labels: (labels + 1) % 10, "labels.npy does not match"),
        ("gaussian_noise", swapped_within_a_class, "gaussian_noise.npy does not match"),
        ("snow", lambda images: images[::-1], "snow.npy does not match"),
        ("snow", lambda images: images[:IMAGES], "must hold 100×32×32×3 bytes"),
        ("snow", lambda images: images.astype(object), "is no .npy file"),
        ("frost", None, "lacks frost.npy"),
    ],
)
def test_files_of_other_images_are_refused(cifar, score, name, change, message):
    array = np.load(path := cifar / f"{name}.npy")
    path.unlink()
    if change:
        np.save(path, change(array))
    with pytest.raises(bench.InputError, match=message):
        score()


def test_held_out_images_never_meet_the_official_files(cifar, score, monkeypatch):
    with pytest.raises(bench.InputError, match="only for the 20 test images"):
        score({"split": "val"}, source="official")
    monkeypatch.setitem(sys.modules, "imagecorruptions", None)
    with pytest.raises(bench.InputError, match=r"pip install '.\[corruptions\]'"):
        score({"split": "val"})


def test_generated_corruptions_are_never_called_official(cifar, score):
    pytest.importorskip("imagecorruptions")
    record = score({"images": 2}, source="generated")
    assert "CIFAR-10-C" not in record.model_dump_json()
    assert record.percent.shape == (15, 5)


@pytest.mark.parametrize("shape", [(3, 32, 40), (1, 8, 8)])
def test_a_generated_copy_depends_only_on_its_stream(shape):
    pytest.importorskip("imagecorruptions")
    unit, numbers = GeneratedUnit(SimpleNamespace(), 1, Corruptions()), torch.arange(0, 75, 5)
    image = 0.4 + 0.2 * torch.rand(shape, generator=torch.Generator().manual_seed(0))
    keys = streams.keys_of(numbers.tolist(), "cpu")
    copies = unit.make_copies(image, 0, numbers, keys)
    assert copies.shape == (15, *shape)
    assert torch.equal(unit.make_copies(image, 0, numbers.flip(0), keys.flip(0)).flip(0), copies)
    assert not torch.equal(unit.make_copies(image, 0, numbers[:1], keys[1:2])[0], copies[0])
    assert (copies[0] - image).std() == pytest.approx(0.08, abs=0.02)  # ImageNet-C's mildest noise
