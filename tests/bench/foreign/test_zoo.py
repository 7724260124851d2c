"""RobustBench pins an old timm, so these run apart: tox -e robustbench."""

import argparse
import sys
from importlib.util import find_spec
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import bench
from bench.foreign import zoo
from tests.bench.models.support import evaluate
from tests.bench.support import row

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_spec("robustbench"), reason="needs the robustbench extra"),
]


@pytest.fixture
def cifar_like(tmp_path):
    rng = np.random.default_rng(0)
    x, y = rng.integers(256, size=(10, 32, 32, 3), dtype=np.uint8), rng.permutation(10)
    np.savez(tmp_path / "cifar10.npz", x_train=x, y_train=y, x_test=x[:2], y_test=y[:2])
    return {"dataset": "cifar10", "data_dir": tmp_path, "model_dir": tmp_path / "zoo"}


def test_a_robustbench_model_runs_from_a_local_folder(cifar_like, tmp_path):
    name = "Addepalli2022Efficient_RN18"
    utils = zoo._import_robustbench().utils
    torch.manual_seed(0)
    network = utils.all_models[utils.BenchmarkDataset.cifar_10][utils.ThreatModel.Linf][name][
        "model"
    ]()
    path = tmp_path / "zoo" / "cifar10" / "Linf" / f"{name}.pt"
    path.parent.mkdir(parents=True)
    data = np.load(tmp_path / "cifar10.npz")
    x = torch.from_numpy(data["x_test"]).permute(0, 3, 1, 2) / 255
    own_answers = network.eval()(x).argmax(1).numpy()
    np.savez(tmp_path / "cifar10.npz", **{**data, "y_test": own_answers})

    path.write_text("<html>Too many downloads</html>")
    with pytest.raises(bench.InputError, match="web page"):
        evaluate(f"robustbench:{name}", tmp_path, **cifar_like)
    with pytest.raises(bench.InputError, match=f"Did you mean '{name}'"):
        evaluate("robustbench:Addepalli2022Eficient_RN18", tmp_path, **cifar_like)
    torch.save(network.state_dict(), path)
    frame = evaluate(f"robustbench:{name}", tmp_path, **cifar_like)
    assert (row(frame, "clean").correct, row(frame, "fgsm").label) == (2, name)
    assert "autoattack" not in sys.modules

    torch.save({"state_dict": network.state_dict(), "args": argparse.Namespace()}, path)
    with pytest.raises(bench.InputError, match="--allow-code"):
        evaluate(f"robustbench:{name}", tmp_path, **cifar_like)
    frame = evaluate(f"robustbench:{name}", tmp_path, allow_code=True, **cifar_like)
    assert row(frame, "clean").correct == 2


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("Chen2020Adversarial", r"Chen2020Adversarial\.pt_m0\.pt and .*\.pt_m2\.pt$"),
        ("Debenedetti2022Light_XCiT-S12", "through timm"),
    ],
)
def test_robustbench_advice_names_what_it_really_reads(name, advice, tmp_path, monkeypatch):
    monkeypatch.setattr(zoo._import_robustbench(), "load_model", Mock(side_effect=OSError))
    with pytest.raises(bench.InputError, match=advice):
        zoo.load_model(name, "cifar10", "linf", tmp_path, False)


@pytest.mark.parametrize(
    ("name", "preprocessing"),
    [
        ("Salman2020Do_R18", "Res256Crop224"),
        ("Wong2020Fast", "Crop288"),
        ("Singh2023Revisiting_ConvNeXt-T-ConvStem", "BicubicRes256Crop224"),
    ],
)
def test_an_imagenet_entry_gets_its_own_preprocessing(name, preprocessing, tmp_path, monkeypatch):
    network = nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, 1000))
    monkeypatch.setattr(zoo._import_robustbench(), "load_model", lambda *_: network)
    nn.init.constant_(network[2].bias[:1], 9)
    image = Image.fromarray(np.random.default_rng(0).integers(256, size=(300, 350, 3), dtype="u1"))
    for wordnet_id in ("n01440764", "n01443537"):
        (folder := tmp_path / "imagenet" / wordnet_id).mkdir(parents=True)
        image.save(folder / "0.png")
    evaluate(f"robustbench:{name}", tmp_path, dataset=folder.parent, save_adversarial=True)
    seen = np.load(next((tmp_path / "adversarial").glob("*.npz")))["clean"][0]
    expected = sys.modules["robustbench.data"].PREPROCESSINGS[preprocessing](image)
    torch.testing.assert_close(torch.tensor(seen), expected)
