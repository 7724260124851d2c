"""From a user's data to a number, checked against FGSM in plain torch."""

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

import bench
from bench.data import DataSource, load
from tests.bench.data.samples import save_folders

NAMES = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
EPS = 0.05


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A store with one run, which was trained on digits that have names."""
    folder, digits = tmp_path_factory.mktemp("named"), load(DataSource("digits"))
    names = np.array(NAMES)
    splits = {"y_train": names[digits.y_train], "y_test": names[digits.y_test]}
    np.savez(folder / "named.npz", x_train=digits.x_train, x_test=digits.x_test, **splits)
    options = {"preset": "smoke", "out": folder / "runs", "quiet": True, "attack": "fgsm"}
    bench.run("vanilla", dataset=folder / "named.npz", members=1, epochs=6, **options)
    return options


@pytest.fixture(scope="module")
def threes_and_eights():
    digits = load(DataSource("digits"))
    chosen = np.isin(digits.y_test, (3, 8))
    return digits.x_test[chosen], (digits.y_test[chosen] == 8).astype(np.int64)


def plain_fgsm(model, pixels, labels):
    x, y = (torch.from_numpy(pixels) / 255).requires_grad_(), torch.from_numpy(labels)
    (gradient,) = torch.autograd.grad(torch.nn.functional.cross_entropy(model(x), y), x)
    clean = model(x).argmax(1) == y
    robust = clean & (model((x + EPS * gradient.sign()).clamp(0, 1)).argmax(1) == y)
    return {"clean": clean.float().mean().item(), "fgsm": robust.float().mean().item()}


@pytest.mark.parametrize("form", ["folder", "tensors", "Dataset"])
def test_two_of_ten_classes_are_attacked_on_all_ten_outputs(
    form, trained, threes_and_eights, tmp_path
):
    x, y = threes_and_eights
    if form == "folder":
        arrays = {"x_test": x, "y_test": y, "y_train": []}
        data = {"dataset": save_folders(tmp_path, arrays, ["Three", "EIGHT"])}
    else:
        tensors = torch.from_numpy(x) / 255, torch.from_numpy(y)
        dataset = tensors if form == "tensors" else TensorDataset(*tensors)
        data = {"dataset": dataset, "class_map": {0: "three", 1: "eight"}}
    rows = bench.evaluate("vanilla", eps=EPS, images=500, name=form, **data, **trained)
    outputs = np.array([sorted(NAMES).index(name) for name in ("three", "eight")])
    expected = plain_fgsm(bench.load_ensemble("vanilla", out=trained["out"]), x, outputs[y])
    assert 0 < expected["fgsm"] < expected["clean"]
    found = dict(zip(rows.attack, rows.accuracy, strict=True))
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_what_needs_training_images_is_refused(trained, threes_and_eights, tmp_path):
    x, y = threes_and_eights
    np.savez(path := tmp_path / "a.npz", x_test=x, y_test=np.array(["three", "eight"])[y])
    with pytest.raises(bench.InputError, match="a has no training images"):
        bench.run("vanilla", dataset=path, **trained)
    with pytest.raises(bench.InputError, match="trains ensembles of its own"):
        bench.evaluate("vanilla", dataset=path, **trained | {"attack": "transfer"})
    with pytest.raises(bench.InputError, match="--split val holds out training images"):
        bench.evaluate("vanilla", dataset=path, split="val", **trained)
